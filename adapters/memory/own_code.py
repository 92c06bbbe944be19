"""The user's own code behind an adapter: its file, and what that imports, read but never run."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path


def own_modules(start: Path | str, also: str = "") -> dict[str, Path]:
    """The files by module name, from an adapter's file or a module's name.

    Imports inside functions count. Python's library, memtrial and packages from an index do not,
    but for the package `also`.
    """
    beside = start.resolve().parent if isinstance(start, Path) else None
    found = {start.name: start} if isinstance(start, Path) else {}
    unread = list(_imports(start.read_bytes(), "")) if isinstance(start, Path) else [start]
    seen = set(unread)
    while unread:
        for name, spec in _along(unread.pop(), beside, also):
            if name not in found and spec.origin and spec.has_location:
                found[name] = Path(spec.origin)
                new = set(_imports(found[name].read_bytes(), spec.parent)) - seen
                seen |= new
                unread += new
    return found


def is_own(module: str) -> bool:
    """Whether a module that has been imported is the user's own, as a notebook is."""
    package = module.partition(".")[0]
    if package == "memtrial" or package in sys.stdlib_module_names:
        return False
    files = (getattr(sys.modules.get(name), "__file__", None) for name in (module, package))
    place = next(filter(None, files), None)
    return module == "__main__" or not (place and _is_from_an_index(package, place))


def digests(modules: dict[str, Path]) -> dict[str, str]:
    """By file name, as in `store/index.py`."""
    return {
        "/".join(path.parts[-_depth(name, path) :]): hashlib.sha256(path.read_bytes()).hexdigest()[
            :16
        ]
        for name, path in sorted(modules.items())
    }


def _depth(name: str, path: Path) -> int:
    return 1 if name == path.name else name.count(".") + 1 + (path.stem == "__init__")


@lru_cache(maxsize=1024)
def _imports(source: bytes, package: str) -> tuple[str, ...]:
    """Every name that may be a module, also in `from a import b` and `import_module("a")`."""
    names: list[str] = []
    with suppress(SyntaxError, ValueError):  # A compiled extension imports nothing that we can see.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    module = resolve_name("." * node.level + (node.module or ""), package)
                    names += (f"{module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
                ("import_module", "__import__")
            ):
                names += (str(a.value) for a in node.args[:1] if isinstance(a, ast.Constant))
    return tuple(names)


def _along(dotted: str, beside: Path | None, also: str) -> Iterator[tuple[str, ModuleSpec]]:
    """A module and the packages that hold it, if they are the user's own."""
    name, *rest = dotted.split(".")
    spec = _top_level(name, beside, name == also)
    while spec:
        yield name, spec
        if not rest or not spec.submodule_search_locations:
            return
        # By its last part, because a namespace package would look its parent up in sys.modules.
        spec = PathFinder.find_spec(rest[0], list(spec.submodule_search_locations))
        name = f"{name}.{rest.pop(0)}"
        if spec:
            spec.name = name


def _top_level(name: str, beside: Path | None, wanted: bool) -> ModuleSpec | None:
    if not name or name == "memtrial" or name in sys.stdlib_module_names:
        return None
    spec = next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    if place and _is_from_an_index(name, place) and not wanted:
        return None
    if beside and not (place and _is_installed(place)):
        return PathFinder.find_spec(name, [str(beside)]) or spec
    return spec or (None if beside else PathFinder.find_spec(name, [str(Path.cwd())]))


def _is_installed(place: str) -> bool:
    return any(map(Path(place).is_relative_to, _site_folders()))


@lru_cache(maxsize=4096)
def _is_from_an_index(package: str, place: str) -> bool:
    return _is_installed(place) and package not in _installed_from_source()


@cache
def _site_folders() -> set[str]:
    return {*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")}


@cache
def _installed_from_source() -> set[str]:
    """The packages that were installed from a folder or a repository, and not from an index."""
    records = (path for each in _site_folders() for path in Path(each).glob("*/direct_url.json"))
    local = (path.parent for path in records if b"archive_info" not in path.read_bytes())
    files = (file for path in local for file in metadata.PathDistribution(path).files or ())
    return {file.parts[0].partition(".")[0] for file in files}
