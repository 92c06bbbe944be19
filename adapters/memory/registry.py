"""The systems by name, each imported when it is used."""

import importlib.util
import inspect
import os
import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Literal

from ...core.digest import digest
from ...core.errors import InputError, suggest
from ...core.settings import dotenv, redact, switch_telemetry_off
from .contract import System


@dataclass(frozen=True)
class Entry:
    target: str
    tested: Literal["built in", "run live", "contract-tested only", "plug-in"]
    summary: str


_SYSTEMS = f"{__package__}.systems"
BUILT_IN = {
    "none": Entry(".baselines:Nothing", "built in", "No context: what the reader knows alone"),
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
    "hindsight": Entry(".hindsight.system:Hindsight", "run live", "A Hindsight server"),
    "letta": Entry(".letta:Letta", "run live", "Letta's archival search, without an agent"),
    "zep": Entry(".zep:Zep", "contract-tested only", "Zep Cloud's temporal graph"),
    "statewave": Entry(
        ".statewave:Statewave", "contract-tested only", "Statewave's compiled context"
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


@cache
def load_system(name: str) -> type[System]:
    """The class for a registered name or for `path/to/file.py:Class`."""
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
    if missing := sorted(found.__abstractmethods__):
        raise InputError(f"{name} must define {' and '.join(missing)}.")
    return found


def _run_file(path: Path) -> object:
    spec = importlib.util.spec_from_file_location(f"memtrial_{digest(path.resolve())}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path}: no such adapter file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Its own SDKs find their keys, and as for a script, the files beside it can be imported.
    os.environ.update(dotenv() | dict(os.environ))
    sys.path.append(str(path.resolve().parent))
    spec.loader.exec_module(module)
    return module
