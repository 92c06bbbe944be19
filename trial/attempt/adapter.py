"""From a system's entry in the spec to its class and options."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from ...adapters.memory.contract import Options, System
from ...adapters.memory.driver import Driver
from ...adapters.memory.loader import SystemLoader
from ...adapters.memory.registry import as_named, is_file, is_given_class, is_users_code
from ...adapters.memory.system_code import SystemCode
from ...adapters.meter import StoreMeter
from ...adapters.models.look_up import check_before_trial
from ...adapters.models.providers import endpoint
from ...core.errors import CallFailed, InputError, MemtrialError
from ...core.remedy import BeginFrom, Option
from ...core.settings import redact
from ...core.spec import ModelSpec, Patience, SystemSpec
from ..folder.folder import Folder


@dataclass(frozen=True)
class Adapter:
    """An entry of the spec, with its loaded class and its validated options."""

    spec: SystemSpec
    system: type[System]
    options: Options
    code: SystemCode = field(default_factory=SystemCode)

    def look_up_models(self) -> None:
        """Those of its inner models whose provider is set up here. It may have keys of its own."""
        for name in self.system.inner_models(self.options):
            try:
                endpoint(model := ModelSpec.parse(name, ""))
            except InputError:
                continue
            check_before_trial(model)

    def check_setup(self) -> None:
        try:
            self.system.check_setup(self.options)
        except MemtrialError:
            raise
        except (Exception, SystemExit) as error:
            reason = redact(f"{type(error).__name__}: {error}")
            raise InputError(f"check_setup() of {self.spec.label} failed: {reason}") from None
        if self.spec.rerank:
            from ...adapters.models.encoders import check_reranker

            check_reranker(self.spec.rerank)


def load_adapter(spec: SystemSpec, loader: SystemLoader) -> Adapter:
    """Load an entry. A folder may come from anyone, so only code that the user named is run."""
    if is_given_class(spec.name) and spec.name not in loader.named:
        raise InputError(
            f'"{spec.label}" was given to memtrial.run as a class, which no folder holds. Give '
            "memtrial.run the class again."
        )
    if is_users_code(spec.name) and spec.name not in loader.named:
        what = "file" if is_file(spec.name) else "module"
        raise InputError(
            f'The folder names the adapter {what} {spec.name} for "{spec.label}". memtrial runs '
            f"such a {what} only when the command or a spec file names it: add it with ",
            Option("-s"),
            ", if you trust it.",
        )
    if as_named(spec) not in (spec.name, *loader.named):
        raise InputError(
            f'The folder holds options for "{spec.label}", which can start any program. memtrial '
            "uses them only when a spec file has them too: give that file again. For clean, add ",
            Option("-s"),
            f" {spec.name}, if you trust it.",
        )
    system, code = loader.load(spec.name)
    options = system.Options.parse(spec.options, f"options of {spec.label}")
    system = system.with_options(options)
    return Adapter(spec, system, options, code)


@contextmanager
def scratch_space() -> Iterator[tuple[Path, StoreMeter]]:
    """A temporary folder and a meter that records nothing, for stores outside any trial."""
    with (
        TemporaryDirectory(prefix="memtrial-check-", ignore_cleanup_errors=True) as folder,
        closing(StoreMeter(lambda usage: None, lambda: None)) as meter,
    ):
        yield Path(folder), meter


def reported_version(adapter: Adapter, store: str) -> str | None:
    """The version that a system reports outside an attempt, or None if it needs a store to say."""
    label, system, options = adapter.spec.label, adapter.system, adapter.options
    with scratch_space() as (folder, meter), suppress(CallFailed, MemtrialError):
        (folder / store).mkdir()
        with closing(Driver(label, system, options, folder, {store: {}}, meter, Patience())) as new:
            new.be_brief()
            return new.about().version
    return None


def changed_system(folder: Folder, label: str, change: str) -> InputError:
    changed = (
        f"{label} has changed since it made the results in {folder.shown}: {change}. One label is "
        "one system. To measure it as it is now, "
    )
    if folder.metadata(None).kind != "benchmark":
        return InputError(changed, "choose a new folder with ", Option("-o"), ".")
    return InputError(
        f"{changed}and keep what the other systems have paid for, ",
        BeginFrom(str(folder.shown)),
        " (in Python, from_= and a new output)",
    )


def versions_differ(earlier: Sequence[str], now: str) -> str:
    return f'its version was "{", ".join(earlier)}" and is now "{now}"'
