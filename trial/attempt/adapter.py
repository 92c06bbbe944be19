"""From a system's entry in the spec to its class and options."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ...adapters.memory.contract import Options, System
from ...adapters.memory.registry import is_file, load_system
from ...core.digest import digest
from ...core.errors import InputError
from ...core.spec import SystemSpec


@dataclass(frozen=True)
class Adapter:
    spec: SystemSpec
    system: type[System]
    options: Options

    def check_setup(self) -> None:
        self.system.check_setup(self.options)
        if self.spec.rerank:
            from ...adapters.models.rerank import check_setup

            check_setup(self.spec.rerank)

    def file_version(self) -> str | None:
        """For a user's own file, a version that changes when the file does."""
        if not is_file(self.spec.name):
            return None
        return f"file {digest(Path(self.spec.name.rpartition(':')[0]).read_bytes())[:8]}"


def load_adapter(spec: SystemSpec, named: Collection[str]) -> Adapter:
    """A folder may come from anyone, so a file is run only if it is among those `named`."""
    if is_file(spec.name) and spec.name not in named:
        raise InputError(
            f'The folder names the adapter file {spec.name} for "{spec.label}". memtrial runs such '
            "a file only when the command or a spec file names it: add it with -s, if you trust it."
        )
    system = load_system(spec.name)
    return Adapter(spec, system, system.Options.parse(spec.options, f"options of {spec.label}"))
