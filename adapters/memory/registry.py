"""The systems by name, each imported when it is used."""

import importlib.util
import inspect
import os
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Literal

from ...core.digest import digest
from ...core.errors import InputError, suggest
from ...core.settings import dotenv, redact, switch_telemetry_off
from .contract import System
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


@dataclass(frozen=True)
class Loaded:
    """A system's class, and the user's own modules behind it as they were when it was loaded."""

    system: type[System]
    modules: dict[str, Path]
    code: dict[str, str]
    file_version: str | None


_loaded: dict[str, Loaded] = {}
# Each of the user's modules, with its file and digest when it was imported.
_imported: dict[str, tuple[Path, dict[str, str]]] = {}
_adapter_folders: set[str] = set()
_loading = threading.RLock()


def load_system(name: str) -> type[System]:
    """The class for a registered name or for `path/to/file.py:Class`."""
    return load(name).system


def load(name: str, afresh: bool = False) -> Loaded:
    """Once in a process. With `afresh`, again if its code was edited since."""
    with _loading:
        if name not in _loaded or (afresh and _loaded[name].code != code_on_disk(name)):
            _forget_stale(_modules_of(name))
            system = _import(name)
            # Only now, because an adapter may add to sys.path.
            modules = _modules_of(name)
            _imported.update(
                {module: (path, digests({module: path})) for module, path in modules.items()}
            )
            _loaded[name] = Loaded(system, modules, digests(modules), file_version(name))
        return _loaded[name]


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
    entry = None if name in BUILT_IN else entries().get(name)
    return own_modules(entry.target.partition(":")[0]) if entry else {}


def _forget_stale(modules: dict[str, Path]) -> None:
    """Have Python read these again if any was edited, or is another adapter's of the same name."""
    importlib.invalidate_caches()
    now = {module: (path, digests({module: path})) for module, path in modules.items()}
    if any(
        _imported.get(module, each) != each for module, each in now.items() if module in sys.modules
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
    if is_file(name):
        target = name
    elif entry := BUILT_IN.get(name) or entries().get(name):
        target = entry.target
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
    lacks_search = not (found.can_search() or found.answers_itself())
    if missing := sorted({*found.__abstractmethods__, *["search"] * lacks_search}):
        raise InputError(f"{name} must define {' and '.join(missing)}.")
    return found


def _run_file(path: Path) -> object:
    spec = importlib.util.spec_from_file_location(f"memtrial_{digest(path.resolve())}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path}: no such adapter file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Its own SDKs find their keys, and as for a script, the files beside it can be imported.
    os.environ.update(dotenv() | dict(os.environ))
    _adapter_folders.add(folder := str(path.resolve().parent))
    others = [at for at, each in enumerate(sys.path) if each in _adapter_folders]
    sys.path.insert(others[0] if others else len(sys.path), folder)
    # From its source, because a cached compilation can outlive a quick edit.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
