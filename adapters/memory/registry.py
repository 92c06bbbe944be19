"""The systems by name, and the forms that a system's name can take. No adapter is loaded here."""

from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from ...core.digest import digest
from ...core.spec.system_spec import IN_PYTHON, SystemSpec
from ...core.text import bundled
from .system_code import SystemCode, code_of_file, code_of_module


@dataclass(frozen=True)
class Entry:
    target: str
    tested: Literal["built in", "run live", "contract-tested only", "plug-in"]
    summary: str
    extra: bool = False


# The words of a server's command that are taken for its code.
SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
BUILT_IN = {
    name: Entry(**fields) for name, fields in bundled("adapters/memory/built_in.yaml").items()
}


def entries() -> dict[str, Entry]:
    plug_ins = {
        point.name: Entry(point.value, "plug-in", f"From {point.module}")
        for point in metadata.entry_points(group="memtrial.systems")
        if point.name not in BUILT_IN
    }
    return BUILT_IN | plug_ins


def read_preset(name: str) -> SystemSpec | None:
    """The system and the options that a preset stands for. Its file is an entry of a spec."""
    if name not in BUILT_IN or not (file := BUILT_IN[name].target).endswith(".yaml"):
        return None
    return SystemSpec.parse(bundled(f"adapters/memory/presets/{file}"), file)


def as_named(entry: SystemSpec) -> str:
    """What a request must name for an entry to be loaded.

    The options of an MCP server can hold any command, so they have to be the user's own too.
    """
    has_text = not all(isinstance(value, int | float) for value in entry.options.values())
    is_mcp = has_text and (read_preset(entry.name) or entry).name == "mcp"
    return f"{entry.name}:{digest(entry.options)}" if is_mcp else entry.name


def is_file(name: str) -> bool:
    return ".py:" in name or name.endswith(".py")


def is_given_class(name: str) -> bool:
    return name.startswith(IN_PYTHON)


def is_users_code(name: str) -> bool:
    """Whether it names a file, a module or a class, and not a registered system."""
    return is_file(name) or ":" in name


def is_module(name: str) -> bool:
    return ":" in name and not (is_file(name) or is_given_class(name))


def read_code(name: str) -> SystemCode:
    """The user's own code or the preset behind a system, as it is on disk now. Nothing is run."""
    if preset := read_preset(name):
        return SystemCode({f"the preset {name}": digest(preset.options)})
    if is_file(name):
        return code_of_file(Path(name.rpartition(":")[0]))
    if is_module(name):
        module = name.partition(":")[0]
        return code_of_module(module, also=module.partition(".")[0])
    entry = None if name in BUILT_IN else entries().get(name)
    return code_of_module(entry.target.partition(":")[0]) if entry else SystemCode()
