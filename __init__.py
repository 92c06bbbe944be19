"""memtrial puts AI memory systems on trial."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .adapters.memory.contract import About as About
    from .adapters.memory.contract import Options as Options
    from .adapters.memory.contract import SearchOnly as SearchOnly
    from .adapters.memory.contract import Store as Store
    from .adapters.memory.contract import System as System
    from .core.errors import CallFailed as CallFailed
    from .core.errors import InputError as InputError
    from .core.errors import MemtrialError as MemtrialError
    from .core.errors import OperatorError as OperatorError
    from .core.records import ChatSession as ChatSession
    from .core.records import Memory as Memory
    from .core.records import Query as Query
    from .core.records import Turn as Turn
    from .core.records import Usage as Usage
    from .core.spec import Spec as Spec
    from .deployments.local import run as run
    from .kinds import compare_trials as compare_trials
    from .kinds import open_trial as open_trial
    from .scoring.comparison import Comparison as Comparison
    from .scoring.summary import Summary as Summary
    from .trial.commands.check import check_conformance as check_conformance
    from .trial.read.trial import Trial as Trial

__version__ = "0.3.0"

# Imported on first use, so that `memtrial --help` loads nothing heavy.
_EXPORTS = {
    ".trial.commands.check": ("check_conformance",),
    ".adapters.memory.contract": ("About", "Options", "SearchOnly", "Store", "System"),
    ".core.errors": ("CallFailed", "InputError", "MemtrialError", "OperatorError"),
    ".core.records": ("ChatSession", "Memory", "Query", "Turn", "Usage"),
    ".core.spec": ("Spec",),
    ".deployments.local": ("run",),
    ".kinds": ("compare_trials", "open_trial"),
    ".scoring.comparison": ("Comparison",),
    ".scoring.summary": ("Summary",),
    ".trial.read.trial": ("Trial",),
}
_PUBLIC = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> object:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'memtrial' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name], __name__), name)
