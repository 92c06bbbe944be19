"""Reading what the user asked for: a spec, its file or a preset, and options that override it."""

import re
import shlex
import shutil
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ...adapters.memory.contract import System
from ...adapters.memory.loader import SystemLoader
from ...adapters.memory.registry import SCRIPTS, as_named, is_file
from ...core.errors import InputError, suggest
from ...core.remedy import ChooseFrom, Option
from ...core.spec import Spec, SystemSpec
from ...core.spec.system_spec import name_of_class
from ...core.text import at_home, read_text
from ...data.datasets.benchmark import named_datasets
from ..folder.folder import Folder

Source = Spec | Mapping[str, Any] | str | Path | None
PRESETS = {
    path.stem: path
    for path in sorted((Path(__file__).parents[2] / "deployments" / "presets").glob("*.yaml"))
}
MAX_DEPTH = 32
MAX_VALUES = 100_000


@dataclass(frozen=True)
class Request:
    """A spec as asked for. Unless it is `whole`, what it leaves out comes from the folder.

    `sources` are the trials to begin from, and `redo` the labels not to take from them.
    """

    spec: Spec
    whole: bool = True
    sources: tuple[Path, ...] = ()
    redo: tuple[str, ...] = ()
    # Of the user's own code, it runs only the files, modules and classes that the request names.
    loader: SystemLoader = field(default_factory=SystemLoader)

    def sets(self, key: str) -> bool:
        return self.whole or key in self.spec.model_fields_set

    @property
    def systems(self) -> tuple[SystemSpec, ...]:
        """Those that it names."""
        return self.spec.systems if self.sets("systems") else ()


def read_request(source: Source, options: Mapping[str, object]) -> Request:
    """Paths in a spec file are relative to that file, and all others to the working folder.

    A spec that has `from` is not whole: what it leaves out comes from that trial.
    """
    if isinstance(source, str | Path):
        path = _find(source)
        written = _parsed(_load(path), path.parent, str(source))
    else:
        fields = source.keys_set if isinstance(source, Spec) else source or {}
        written = _parsed(fields, Path(), "spec")
    typed = _parsed(options, Path(), "")
    sources, redo = typed.sources or written.sources, typed.redo or written.redo
    if redo and not sources:
        again = ". To ask again after failures: ", Option("--retry-failed")
        raise InputError(Option("--redo"), " goes with ", Option("--from"), *again)
    spec, classes = _name_classes(written.spec.model_copy(update=typed.spec.keys_set))
    loader = SystemLoader(map(as_named, spec.systems), classes)
    return Request(spec, source is not None and not written.sources, sources, redo, loader)


def describe_preset(name: str) -> str:
    return read_text(PRESETS[name]).splitlines()[0].removeprefix("# ")


def _find(source: str | Path) -> Path:
    """A file with the name of a preset takes its place only if it begins with a key of a spec."""
    path = at_home(source)
    if (name := str(source)) in PRESETS:
        with suppress(InputError):
            first_word = re.search(r"^[^#\w\n]*(\w+)", read_text(path), re.MULTILINE)
            if first_word and first_word[1] in ("from", *Spec.model_fields):
                return path
        return PRESETS[name]
    if path.is_file():
        return path
    if (path / "trial.json").exists():
        resume = Folder(path).metadata(None).how_to_finish(path)
        raise InputError(f"{path} is a results folder, which can be resumed. ", resume)
    missing = f'no spec file or preset "{name}".{suggest(name, PRESETS)} '
    raise InputError(missing, ChooseFrom("presets", tuple(PRESETS)))


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f'the key "{key.value}" is given twice'
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# A spec holds JSON values, so 2026-01-01 is text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


# Text copied from a web page has no-break spaces, which YAML would take as part of a key or value.
_NO_BREAK_LAYOUT = re.compile(r"^[ \xa0-]+|[:,]\xa0", re.MULTILINE)


def _load(path: Path) -> dict[str, Any]:
    text = _NO_BREAK_LAYOUT.sub(lambda match: match[0].replace("\xa0", " "), read_text(path))
    try:
        _check_size(text, path)
        fields = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if r"'\t'" in str(error.problem) else ""
        hint = " Remove the lines with ```." if "'`'" in str(error.problem) else hint
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, LookupError, TypeError):
        raise InputError(f"{path}: not a YAML spec.") from None
    if not isinstance(fields, dict):
        raise InputError(f'{path}: a spec holds keys and values, such as "systems: [bm25]".')
    return fields


def _check_size(text: str, path: Path) -> None:
    """Count values as aliases would expand them, before anything is built."""
    values = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # An alias inside its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = values - start
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH or values > MAX_VALUES:
            raise InputError(
                f"{path}: a spec may hold {MAX_VALUES:,} values, nested {MAX_DEPTH} deep."
            )


def _parsed(given: Mapping[str, Any], base: Path, where: str) -> Request:
    """What these fields alone ask for, with their paths made absolute from `base`."""
    fields = dict(given)
    sources = tuple(base / at_home(str(each)) for each in _listed(fields.pop("from", None)))
    redo = tuple(map(str, _listed(fields.pop("redo", None))))
    for entry in (each for each in _listed(fields.get("systems")) if isinstance(each, System)):
        raise InputError(f"Give the class {type(entry).__name__} itself, not an instance of it.")
    if isinstance(prompts := fields.get("prompts"), dict):
        fields["prompts"] = {name: _prompt(each, base) for name, each in prompts.items()}
    spec = Spec.parse(fields, where)
    systems = tuple(_anchored_entry(entry, base) for entry in spec.systems)
    anchored = {"dataset": _anchored_dataset(spec.dataset, base), "systems": systems}
    spec = spec.model_copy(update={key: anchored[key] for key in anchored.keys() & fields})
    return Request(spec, sources=sources, redo=redo)


def _listed(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def _prompt(entry: object, base: Path) -> object:
    is_path = isinstance(entry, dict) and list(entry) == ["file"]
    return read_text(base / at_home(str(entry["file"]))) if is_path else entry  # type: ignore[index]


def _anchored_dataset(name: str, base: Path) -> str:
    """A dataset's name is never a file's. One that is misspelt stays as it is, to be explained."""
    parts = [name] if (base / at_home(name)).exists() else name.split(",")
    paths = [(base / at_home(part.strip())).resolve() for part in parts]
    is_path = all(map(Path.exists, paths)) or (base != Path() and Path(name).suffix)
    return ",".join(map(str, paths)) if is_path and name not in named_datasets() else name


def _anchored_entry(entry: SystemSpec, base: Path) -> SystemSpec:
    if is_file(entry.name):
        file, _, rest = entry.name.rpartition(".py")
        path = (base / at_home(f"{file}.py")).resolve()
        return entry.model_copy(update={"name": f"{path}{rest}"})
    words = entry.options.get("command") if entry.name == "mcp" else None
    with suppress(ValueError):
        words = list(shlex.split(words)) if isinstance(words, str) else words
    if not isinstance(words, list):
        return entry
    # A server runs in its store's folder, where the path of any data belongs too. As in a shell, a
    # program on the PATH comes first. A link stays one: it may be a virtual environment's Python.
    command = list(words)
    for place, word in enumerate(map(str, words)):
        is_program = place == 0 and (Path(word).name != word or not shutil.which(word))
        if (is_program or word.endswith(SCRIPTS)) and (base / at_home(word)).is_file():
            command[place] = str((base / at_home(word)).absolute())
    return entry.model_copy(update={"options": entry.options | {"command": command}})


def _name_classes(spec: Spec) -> tuple[Spec, dict[str, type]]:
    """Give each class that stands for a system a name of its own, which is all that is saved."""
    names: dict[type, str] = {}
    systems = list(spec.systems)
    for place, entry in enumerate(systems):
        if system := entry.system_class:
            if spec.dask:
                raise InputError(
                    f"The class {system.__name__} exists only in this process, so Dask's workers "
                    "can't run it. Leave dask out, or name the class as package.module:Class."
                )
            namesakes = sum(other.__name__ == system.__name__ for other in names)
            name = names.setdefault(system, name_of_class(system, namesakes))
            systems[place] = SystemSpec(**entry.model_dump(exclude_unset=True) | {"name": name})
    named = spec.model_copy(update={"systems": tuple(systems)}) if names else spec
    return named, {name: system for system, name in names.items()}
