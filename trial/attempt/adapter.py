"""From a system's entry in the spec to its class and options."""

import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ...adapters.memory.contract import Options, System
from ...adapters.memory.registry import is_file, is_given_class, is_users_code, load
from ...adapters.models.providers import endpoint
from ...core.errors import InputError, MemtrialError
from ...core.settings import redact
from ...core.spec import ModelSpec, SystemSpec
from ..folder.layout import Folder


@dataclass(frozen=True)
class Adapter:
    spec: SystemSpec
    system: type[System]
    options: Options
    # A digest of each of the user's own files behind it.
    code: dict[str, str] = field(default_factory=dict)
    # Stands in for the version of a file whose system reports none.
    file_version: str | None = None

    def models_to_look_up(self) -> list[ModelSpec]:
        """Those of its inner models whose provider is set up here. It may have keys of its own."""
        models = []
        for name in self.system.inner_models(self.options):
            with suppress(InputError):
                endpoint(model := ModelSpec.parse(name, ""))
                models.append(model)
        return models

    def check_setup(self) -> None:
        try:
            self.system.check_setup(self.options)
        except MemtrialError:
            raise
        except (Exception, SystemExit) as error:
            reason = redact(f"{type(error).__name__}: {error}")
            raise InputError(f"check_setup() of {self.spec.label} failed: {reason}") from None
        if self.spec.rerank:
            from ...adapters.models.encoders.rerank import check_setup

            check_setup(self.spec.rerank)


def load_adapter(spec: SystemSpec, named: Collection[str], afresh: bool = False) -> Adapter:
    """A folder may come from anyone, so the user's code is run only if it is `named`."""
    if is_given_class(spec.name) and spec.name not in named:
        raise InputError(
            f'"{spec.label}" was given to memtrial.run as a class, which no folder holds. Give '
            "memtrial.run the class again."
        )
    if is_users_code(spec.name) and spec.name not in named:
        what = "file" if is_file(spec.name) else "module"
        raise InputError(
            f'The folder names the adapter {what} {spec.name} for "{spec.label}". memtrial runs '
            f"such a {what} only when the command or a spec file names it: add it with -s, if you "
            "trust it."
        )
    loaded = load(spec.name, afresh)
    options = loaded.system.Options.parse(spec.options, f"options of {spec.label}")
    return Adapter(spec, loaded.system, options, loaded.code, loaded.file_version)


def changed_system(folder: Folder, label: str, change: str) -> InputError:
    return InputError(
        f"{label} has changed since it made the results in {folder.shown}: {change}. One label is "
        "one system. To measure it as it is now, and keep what the other systems have paid for, "
        f"run the same command with: --from {shlex.quote(str(folder.shown))} -o NEW"
        " (in Python, from_= and a new output)"
    )


def versions_differ(earlier: Sequence[str], now: str) -> str:
    return f'its version was "{", ".join(earlier)}" and is now "{now}"'
