"""The systems by name, each imported when it is used."""

import importlib.util
import inspect
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Literal

import psutil

from ...core.digest import digest
from ...core.errors import InputError, suggest
from ...core.settings import dotenv, redact, switch_telemetry_off
from ...core.spec import IN_PYTHON
from .contract import System
from .live_code import LiveCode
from .own_code import digests, own_modules


@dataclass(frozen=True)
class Entry:
    target: str
    tested: Literal["built in", "run live", "contract-tested only", "plug-in"]
    summary: str


_SYSTEMS = f"{__package__}.systems"
BUILT_IN = {
    "none": Entry(".baselines:Nothing", "built in", "No context, and told to decline"),
    "closed-book": Entry(".baselines:Nothing", "built in", "No context, and asked to answer"),
    "window": Entry(".baselines:Window", "built in", "The most recent turns"),
    "bm25": Entry(".bm25:BM25", "built in", "Keyword search over turns"),
    "bm25-context": Entry(".bm25:BM25Context", "built in", "BM25 helped by neighbouring turns"),
    "dense": Entry(".dense:Dense", "built in", "Embedding search over turns"),
    "hybrid": Entry(".hybrid:Hybrid", "built in", "Keywords and embeddings together"),
    "full": Entry(".baselines:Full", "built in", "The whole conversation"),
    "oracle": Entry(".baselines:Oracle", "built in", "The evidence turns: perfect retrieval"),
    "rest": Entry(".rest:Rest", "built in", "Your own service, over three HTTP routes"),
    "mem0": Entry(".mem0.library:Mem0", "run live", "The mem0 library, with local Qdrant"),
    "mem0-cloud": Entry(".mem0.cloud:Mem0Cloud", "contract-tested only", "The Mem0 platform"),
    "mem0-server": Entry(
        ".mem0.self_hosted:Mem0Server", "contract-tested only", "Self-hosted Mem0"
    ),
    "graphiti": Entry(".graphiti.system:Graphiti", "run live", "Zep's open engine, run on Kuzu"),
    "langmem": Entry(".langmem:LangMem", "run live", "LangChain's memory manager"),
    "memu": Entry(".memu:MemU", "run live", "The MemU library; needs Python 3.13"),
    "hindsight": Entry(".hindsight.system:Hindsight", "run live", "A Hindsight server"),
    "letta": Entry(".letta:Letta", "run live", "Archival search on Letta's retired V1 server"),
    "zep": Entry(".zep:Zep", "contract-tested only", "Zep Cloud's temporal graph"),
    "statewave": Entry(
        ".statewave:Statewave", "contract-tested only", "Statewave's compiled memories"
    ),
    "supermemory": Entry(
        ".supermemory:Supermemory", "contract-tested only", "Supermemory's hosted API"
    ),
    "memos": Entry(".memos:MemOS", "contract-tested only", "A self-hosted MemOS server"),
    "memobase": Entry(
        ".memobase:Memobase", "contract-tested only", "Memobase's profile and events"
    ),
    "mirix": Entry(".mirix:Mirix", "contract-tested only", "A MIRIX server"),
    "memorybear": Entry(".memorybear:MemoryBear", "contract-tested only", "A MemoryBear server"),
    "neoagent": Entry(".neoagent.system:NeoAgent", "contract-tested only", "A NeoAgent server"),
}


def entries() -> dict[str, Entry]:
    plug_ins = {
        point.name: Entry(point.value, "plug-in", f"From {point.module}")
        for point in metadata.entry_points(group="memtrial.systems")
        if point.name not in BUILT_IN
    }
    return BUILT_IN | plug_ins


def is_file(name: str) -> bool:
    return ".py:" in name or name.endswith(".py")


def is_given_class(name: str) -> bool:
    return name.startswith(IN_PYTHON)


def is_users_code(name: str) -> bool:
    """Whether it names a file, a module or a class, and not a registered system."""
    return is_file(name) or ":" in name


def _is_module(name: str) -> bool:
    return ":" in name and not (is_file(name) or is_given_class(name))


@dataclass(frozen=True)
class Loaded:
    """A system's class, and the user's own modules behind it as they were when it was loaded."""

    system: type[System]
    modules: dict[str, Path]
    code: dict[str, str]
    file_version: str | None


_loaded: dict[str, Loaded] = {}
_held: dict[str, Loaded] = {}
# Each of the user's modules, with its file and digest when it was imported.
_imported: dict[str, tuple[Path, dict[str, str]]] = {}
_adapter_folders: set[str] = set()
_loading = threading.RLock()


def load_system(name: str) -> type[System]:
    """The class for a registered name, `path/to/file.py:Class` or `package.module:Class`."""
    return load(name).system


def load(name: str, afresh: bool = False) -> Loaded:
    """Once in a process. With `afresh`, again if its code was edited since."""
    with _loading:
        if name in _held:
            return _held[name]
        if name not in _loaded or (afresh and _loaded[name].code != code_on_disk(name)):
            _forget_stale(_modules_of(name), _is_module(name))
            system = _import(name)
            # Only now, because an adapter may add to sys.path.
            modules = _modules_of(name)
            _imported.update(
                {module: (path, digests({module: path})) for module, path in modules.items()}
            )
            _loaded[name] = Loaded(system, modules, digests(modules), file_version(name))
        return _loaded[name]


@contextmanager
def holding(name: str, system: type) -> Iterator[None]:
    """Let a class of this process be loaded by `name`, for one trial."""
    switch_telemetry_off()
    if not issubclass(system, System):
        raise InputError(f"{system.__name__} is not a subclass of memtrial.System.")
    _require_methods(system, system.__name__)
    live = LiveCode(system)
    loaded = Loaded(system, {}, live.code, None)
    if _held.setdefault(name, loaded) is not loaded:
        raise InputError(f"This process is already running a class named {system.__name__}.")
    try:
        os.environ.update(dotenv() | dict(os.environ))
        yield
    finally:
        del _held[name]
        live.note_state()


def code_on_disk(name: str) -> dict[str, str]:
    """A digest of each of the user's own files behind a system. Nothing is run."""
    return digests(_modules_of(name))


def file_version(name: str) -> str | None:
    """For an adapter's file, a version that changes when the file does."""
    path = Path(name.rpartition(":")[0])
    return f"file {digest(path.read_bytes())[:8]}" if is_file(name) and path.is_file() else None


def _modules_of(name: str) -> dict[str, Path]:
    if is_file(name):
        path = Path(name.rpartition(":")[0])
        return own_modules(path) if path.is_file() else {}
    if _is_module(name):
        module = name.partition(":")[0]
        return own_modules(module, also=module.partition(".")[0])
    entry = None if name in BUILT_IN else entries().get(name)
    return own_modules(entry.target.partition(":")[0]) if entry else {}


def _forget_stale(modules: dict[str, Path], in_doubt_too: bool) -> None:
    """Have Python read these again if any was edited, or is another adapter's of the same name.

    One that the user's program imported is in doubt if its file has changed since that began.
    """
    importlib.invalidate_caches()
    now = {module: (path, digests({module: path})) for module, path in modules.items()}
    held = now.keys() & sys.modules.keys()
    doubted = held - _imported.keys() if in_doubt_too else ()
    if any(_imported.get(module, now[module]) != now[module] for module in held) or any(
        # The system knows when a process began only to the second.
        modules[module].stat().st_mtime > psutil.Process().create_time() - 1
        for module in doubted
    ):
        for module, path in modules.items():
            sys.modules.pop(module, None)
            # Python takes an edit in the same second, of the same size, for no edit.
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(path))).unlink()


def _import(name: str) -> type[System]:
    switch_telemetry_off()
    if name.endswith(".py"):
        raise InputError(f"{name}: name the class too, as in {name}:MyMemory.")
    if is_given_class(name):
        raise InputError(
            f"{name} stands for a class that was given to memtrial.run. Give it the class again, "
            "or keep the class in a file and name it as file.py:Class."
        )
    if is_file(name):
        target = name
    elif entry := BUILT_IN.get(name) or entries().get(name):
        target = entry.target
    elif _is_module(name):
        if not all(part.isidentifier() for part in name.replace(":", ".", 1).split(".")):
            raise InputError(f'"{name}" is neither package.module:Class nor file.py:Class.')
        if name.startswith("__main__:"):
            raise InputError(f"{name}: give memtrial.run the class itself, not its name.")
        target = name
        _make_importable(Path.cwd())
    else:
        hint = suggest(name, entries())
        raise InputError(f'unknown system "{name}".{hint} See memtrial list systems.')
    source, _, class_name = target.rpartition(":")
    try:
        module = _run_file(Path(source)) if is_file(name) else import_module(source, _SYSTEMS)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        reason = redact(f"{type(error).__name__}: {error}")
        raise InputError(f"{name} could not be loaded: {reason}") from None
    found = getattr(module, class_name, None)
    if not (inspect.isclass(found) and issubclass(found, System)):
        hint = "" if found else suggest(class_name, vars(module))
        raise InputError(f'{source} has no subclass of memtrial.System named "{class_name}".{hint}')
    _require_methods(found, name)
    return found


def _require_methods(system: type[System], name: str) -> None:
    lacks_search = not (system.can_search() or system.answers_itself())
    if missing := sorted({*system.__abstractmethods__, *["search"] * lacks_search}):
        raise InputError(f"{name} must define {' and '.join(missing)}.")


def _make_importable(place: Path) -> None:
    """After what is installed, and before other adapters' folders. Its SDKs find their keys too."""
    os.environ.update(dotenv() | dict(os.environ))
    _adapter_folders.add(folder := str(place))
    others = [at for at, each in enumerate(sys.path) if each in _adapter_folders]
    sys.path.insert(others[0] if others else len(sys.path), folder)


def _run_file(path: Path) -> object:
    spec = importlib.util.spec_from_file_location(f"memtrial_{digest(path.resolve())}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path}: no such adapter file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    _make_importable(path.resolve().parent)
    # From its source, because a cached compilation can outlive a quick edit.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
