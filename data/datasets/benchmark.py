"""A benchmark: one kind of dataset, with all that the rest of memtrial needs to know about it.

A new one is a file, and a line in `BENCHMARKS`. Its downloads are entries of named.yaml.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import dropwhile
from pathlib import Path
from pkgutil import resolve_name

from ...core.errors import InputError
from ...core.metadata import DatasetInfo
from ...core.records import Conversation, Question
from ...core.text import bundled
from ..io.dates import Dates
from ..io.downloads import Pin
from ..io.fields import InputRow, quoted

# Where a record fits two equally well, the earlier one reads it.
BENCHMARKS = {
    "own": "memtrial.data.datasets.own_format:OWN",
    "demo": "memtrial.data.datasets.own_format:DEMO",
    "synthesized": "memtrial.data.datasets.own_format:SYNTHESIZED",
    "locomo": "memtrial.data.datasets.locomo:LOCOMO",
    "longmemeval": "memtrial.data.datasets.longmemeval:LONGMEMEVAL",
    "beam": "memtrial.data.datasets.beam:BEAM",
    "personamem": "memtrial.data.datasets.personamem:PERSONAMEM",
    "halumem": "memtrial.data.datasets.halumem:HALUMEM",
    "memora": "memtrial.data.datasets.memora:MEMORA",
}

# What a speaker's name, in lower case, says about its role.
USER = ("user", "human")
ASSISTANT = ("assistant", "ai", "bot", "chatbot", "model", "gpt", "chatgpt")
PROMPT = ("system", "developer")


@dataclass(frozen=True)
class RollUp:
    """A figure over several categories. None stands for any category, or either kind of question.

    With `by_category` it is the mean of the categories' means, and otherwise of the questions.
    One that is not `shown` is in a report's JSON, but not in its tables.
    """

    name: str
    categories: tuple[str, ...] | None = None
    unanswerable: bool | None = None
    by_category: bool = False
    shown: bool = True

    def includes(self, category: str, unanswerable: bool) -> bool:
        named = self.categories is None or category in self.categories
        return named and self.unanswerable in (None, unanswerable)


OVERALL = RollUp("overall")
ANSWERABLE = RollUp("non_adversarial", unanswerable=False)
ANSWERABLE_UNSHOWN = RollUp(ANSWERABLE.name, unanswerable=False, shown=False)


@dataclass(frozen=True)
class DatasetSource:
    """An entry of named.yaml."""

    benchmark: str
    summary: str
    files: Mapping[str, str] = field(default_factory=dict)
    folder: str = ""


@dataclass(frozen=True)
class Layout:
    """For a benchmark that is not a file of JSON records.

    `find` gives its files among the paths that a user named, or none. `records` reads those files.
    """

    find: Callable[[Sequence[Path]], list[Path]]
    records: Callable[[Sequence[Path]], Iterator[InputRow]]


@dataclass(frozen=True)
class Benchmark:
    """A file whose records have the fields `marks` is of this kind, and `conversation` reads one.

    The dataset then checks ids, drops empty turns, sorts sessions and de-duplicates evidence.
    """

    format: str
    marks: tuple[str, ...]
    conversation: Callable[[InputRow, Dates], Conversation]
    layout: Layout | None = None
    # Sessions stay in the file's order whatever their dates, and system messages are history.
    keeps_order: bool = False
    keeps_prompts: bool = False
    # Credit and licence.
    note: str = ""
    roll_ups: tuple[RollUp, ...] = (OVERALL, ANSWERABLE)
    # The first of these roll-ups that has a question ranks a trial.
    headline: tuple[RollUp, ...] = (ANSWERABLE, OVERALL)
    protocol: str = "strict"
    reports_session_recall: bool = False
    # A question as F1 and the other formulas are to see it.
    for_formulas: Callable[[Question], Question] = lambda question: question
    # A published list of wrong answer keys, and its credit.
    errata: tuple[Pin, str] | None = None
    # The field of a record that lists its questions, so that a message can name a question's row.
    questions_field: str | None = None
    # Patterns of the fields that its published files have and memtrial has no use for.
    unused: tuple[str, ...] = ()


def role_and_text(message: InputRow) -> tuple[str, str]:
    """Read a benchmark's {"role", "content"} message."""
    message.require("content")
    if (role := message.text("role", required=True).lower()) not in ("user", "assistant", "system"):
        raise message.error(f'"role" is {quoted(role)}. Write user, assistant or system.')
    return role, message.text("content")


def prompt_speakers(sessions: Sequence[Sequence[str]]) -> set[str]:
    """The names, in lower case, of those of the sessions' speakers that instruct the assistant.

    Some datasets call the assistant "system", and a person may be the "developer". So such a name
    marks a prompt only beside a user and an assistant, or if it does nothing but open sessions.
    """
    lowered = [[speaker.lower() for speaker in speakers] for speakers in sessions]
    names = {name for speakers in lowered for name in speakers}
    if names.isdisjoint(PROMPT) or names <= {*PROMPT, *ASSISTANT}:
        return set()
    prompts = set(PROMPT)
    if names.isdisjoint(USER) or names.isdisjoint(ASSISTANT):
        for speakers in lowered:
            prompts -= set(dropwhile(lambda name: name in PROMPT, speakers))
    return prompts


def load_benchmark(name: str) -> Benchmark:
    if name not in BENCHMARKS:
        raise InputError(f'this memtrial does not know the benchmark "{name}". Upgrade it.')
    benchmark: Benchmark = resolve_name(BENCHMARKS[name])
    return benchmark


def benchmark_of(dataset: DatasetInfo) -> Benchmark:
    return load_benchmark(dataset.benchmark or dataset.format)


@cache
def named_datasets() -> dict[str, DatasetSource]:
    entries = bundled("data/datasets/named.yaml")
    return {name: DatasetSource(**entry) for name, entry in entries.items()}
