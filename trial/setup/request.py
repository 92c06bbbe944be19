"""Reading what the user asked for: a YAML spec or a preset, and options that override it."""

import re
import shlex
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ...adapters.memory.loader import SystemLoader
from ...adapters.memory.registry import SCRIPTS, as_named, is_file
from ...core.errors import InputError, suggest
from ...core.remedy import ChooseFrom, Command, Option
from ...core.spec import Checked, OneOrMany, Spec, SystemSpec
from ...core.text import at_home, read_text
from ...data.datasets.benchmark import named_datasets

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

    @classmethod
    def of(cls, spec: Spec, whole: bool = True, **beginning: Any) -> "Request":
        loader = SystemLoader(map(as_named, spec.systems))
        return cls(spec, whole, loader=loader, **beginning)

    def sets(self, key: str) -> bool:
        return self.whole or key in self.spec.model_fields_set

    @property
    def systems(self) -> tuple[SystemSpec, ...]:
        """Those that it names."""
        return self.spec.systems if self.sets("systems") else ()


class _Beginning(Checked):
    """The keys that say where a trial begins from. Its results do not depend on them."""

    sources: OneOrMany[Path] = ()
    redo: OneOrMany[str] = ()


def read_request(source: str | None, options: Mapping[str, object]) -> Request:
    """Paths in a spec file are relative to that file, and in options to the working folder.

    A spec file that has `from` is not whole: what it leaves out comes from that trial.
    """
    fields: dict[str, Any] = {}
    beginning: dict[str, Any] = {}
    if source is not None:
        path = _find(source)
        fields = _anchored(_load(path), path.parent)
        beginning = take_beginning(fields, path.parent, source)
        Spec.parse(fields, source)
    is_whole = source is not None and "sources" not in beginning
    typed = _anchored(dict(options), Path())
    beginning |= take_beginning(typed, Path(), "")
    if "redo" in beginning and "sources" not in beginning:
        again = ". To ask again after failures: ", Option("--retry-failed")
        raise InputError(Option("--redo"), " goes with ", Option("--from"), *again)
    spec = Spec.parse(fields | typed, "")
    return Request.of(spec, is_whole, **beginning)


def take_beginning(fields: dict[str, Any], base: Path, where: str) -> dict[str, Any]:
    """Remove `from` and `redo` from a spec's fields, and give them as fields of a request."""
    taken = {"sources": fields.pop("from", None) or (), "redo": fields.pop("redo", None) or ()}
    if isinstance(taken["sources"], Path):
        taken["sources"] = [taken["sources"]]
    found = _Beginning.parse(taken, where)
    sources = tuple(base / at_home(str(path)) for path in found.sources)
    return {
        name: value for name, value in {"sources": sources, "redo": found.redo}.items() if value
    }


def as_request(spec: Spec) -> Request:
    return Request.of(
        Spec.parse(_anchored(spec.model_dump(mode="json", exclude_unset=True), Path()), "")
    )


def describe_preset(name: str) -> str:
    return read_text(PRESETS[name]).splitlines()[0].removeprefix("# ")


def _find(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if source in PRESETS:
        return PRESETS[source]
    if (Path(source) / "trial.json").exists():
        raise InputError(f"{source} is a results folder. To resume it: ", Command("run", source))
    hint = suggest(source, PRESETS)
    raise InputError(
        f'no spec file or preset "{source}".{hint} ', ChooseFrom("presets", tuple(PRESETS))
    )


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


def _anchored(fields: dict[str, Any], base: Path) -> dict[str, Any]:
    def absolute(path: str) -> str:
        return str((base / at_home(path)).resolve())

    def system(entry: object) -> object:
        if isinstance(entry, dict) and "name" in entry:
            if entry["name"] == "mcp" and isinstance(options := entry.get("options"), dict):
                return entry | {"options": options | command(options.get("command"))}
            return entry | {"name": system(entry["name"])}
        if isinstance(entry, str) and is_file(entry):
            path, _, rest = entry.rpartition(".py")
            return absolute(f"{path}.py") + rest
        return entry

    def command(words: object) -> dict[str, object]:
        """A server runs in its store's folder, where the path of any data belongs too."""
        with suppress(ValueError):
            words = shlex.split(words) if isinstance(words, str) else words
        if not isinstance(words, list) or not words:
            return {}
        code = [words[0], *(word for word in words if str(word).endswith(SCRIPTS))]
        # A link stays one, since it may be the Python of a virtual environment.
        paths = {word: (base / at_home(word)).absolute() for word in map(str, code)}
        found = {word: str(path) for word, path in paths.items() if path.is_file()}
        return {"command": [found.get(str(word), word) for word in words]}

    def prompt(entry: object) -> object:
        is_path = isinstance(entry, dict) and set(entry) == {"file"}
        return read_text(Path(absolute(str(entry["file"])))) if is_path else entry  # type: ignore[index]

    dataset, systems, prompts = (fields.get(key) for key in ("dataset", "systems", "prompts"))
    if isinstance(dataset, str) and dataset not in named_datasets():
        paths = [dataset] if Path(absolute(dataset)).exists() else dataset.split(",")
        if base != Path() or all(Path(absolute(path)).exists() for path in paths):
            is_name = Path(dataset).name == Path(dataset).stem and not (base / dataset).exists()
            fields["dataset"] = dataset if is_name else ",".join(map(absolute, paths))
    if systems is not None:
        listed = systems if isinstance(systems, list | tuple) else [systems]
        fields["systems"] = [system(entry) for entry in listed]
    if isinstance(prompts, dict):
        fields["prompts"] = {name: prompt(entry) for name, entry in prompts.items()}
    return fields
