"""The published answers that `import --published` knows, each with its publisher's own figure."""

from dataclasses import dataclass

from ..core.errors import InputError, suggest
from ..core.metadata import Claim
from ..core.text import bundled
from .io.downloads import Pin, pinned


@dataclass(frozen=True)
class Published:
    """An entry of published_answers.yaml."""

    system: str
    dataset: str
    file: str
    licence: str
    reader: str
    judge: str
    claimed: float
    note: str = ""
    stated_at: str = ""

    @property
    def pin(self) -> Pin:
        return pinned(self.file)

    @property
    def repository(self) -> str:
        return "/".join(self.pin.url.split("/")[3:5])

    @property
    def claim(self) -> Claim:
        models = {"reader": self.reader, "judge": self.judge}
        commit = self.stated_at or self.pin.url.split("/")[5][:7]
        source = f"github.com/{self.repository} at {commit}"
        return Claim(score=self.claimed, source=source, note=self.note, **models)

    @property
    def categories(self) -> list[str]:
        """Those that the publishers of this dataset have in common. Empty for all."""
        return ["non_adversarial"] if self.dataset == "locomo" else []


PUBLISHED = {
    name: Published(**fields) for name, fields in bundled("data/published_answers.yaml").items()
}


def published(name: str) -> Published:
    if name not in PUBLISHED:
        hint = suggest(name, PUBLISHED)
        raise InputError(f'unknown published answers "{name}".{hint} See memtrial list published.')
    return PUBLISHED[name]
