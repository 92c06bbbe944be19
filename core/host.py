"""Changes to the host process that are undone when their trial ends.

Libraries read their switches and keys from `os.environ`, and Python finds modules through
`sys.path`. A process has one of each, so trials that run at once share them: a change is undone
only when the last trial that needs it has ended.
"""

import logging
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Self

Undo = Callable[[], object]

# Those that have not been undone. It is empty whenever no trial is running.
_in_force: set["HostChanges"] = set()
_lock = threading.RLock()
# The logger that `logged_warnings` is listening to, and what it has heard.
_collecting: ContextVar[tuple[str, list[str]]] = ContextVar("collecting")


class HostChanges:
    """Sets `variables` at once. The end of its `with` block undoes all that it changed."""

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self._undoing: dict[Hashable, Undo] = {}
        self._folders: list[str] = []
        self.set_variables(variables or {})

    def hold(self, key: Hashable, change: Callable[[], Undo]) -> None:
        """Make a change, unless one with this key is in force. `change` returns what undoes it."""
        with _lock:
            made = (each._undoing[key] for each in _in_force if key in each._undoing)
            self._undoing[key] = next(made, None) or change()
            _in_force.add(self)

    def set_variables(self, variables: Mapping[str, str]) -> None:
        with _lock:
            for name, value in variables.items():
                self.hold(("variable", name), partial(_save_variable, name))
                os.environ[name] = value
            _forget_cached_variables()

    def ignore_warning(self, message: str) -> None:
        """Unlike `warnings.catch_warnings`, this is safe where threads overlap."""
        with _lock:
            self.hold(("warning", message), partial(_save_filter, message))
            warnings.filterwarnings("ignore", message)

    def silence_loggers(self, *names: str) -> None:
        """Keep libraries' logs, which are not redacted, from the user. See `logged_warnings`."""
        for name in names:
            self.hold(("logger", name), partial(_silence, logging.getLogger(name)))

    def add_import_folder(self, folder: Path) -> None:
        """Put it on `sys.path`: after what is installed, and before the folders added earlier."""
        with _lock:
            _in_force.add(self)
            added = {each for changes in _in_force for each in changes._folders}
            places = (at for at, each in enumerate(sys.path) if each in added)
            sys.path.insert(next(places, len(sys.path)), str(folder))
            self._folders.append(str(folder))

    def undo(self) -> None:
        with _lock:
            _in_force.discard(self)
            while self._undoing:
                key, undo = self._undoing.popitem()
                if not any(key in other._undoing for other in _in_force):
                    undo()
            _forget_cached_variables()
            while self._folders:
                folder = self._folders.pop()
                # The last of them, because the host may have the same folder further up.
                if places := [at for at, each in enumerate(sys.path) if each == folder]:
                    del sys.path[places[-1]]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()


def _save_variable(name: str) -> Undo:
    if name in os.environ:
        return partial(os.environ.update, {name: os.environ[name]})
    return partial(os.environ.pop, name, None)


def _forget_cached_variables() -> None:
    """LangSmith reads each variable once, and would keep a trial's value for good."""
    if read := getattr(sys.modules.get("langsmith.utils"), "get_env_var", None):
        read.cache_clear()


def _save_filter(message: str) -> Undo:
    entry = ("ignore", re.compile(message, re.IGNORECASE), Warning, None, 0)
    hosts_own = entry in warnings.filters

    def undo() -> None:
        if entry in warnings.filters and not hosts_own:
            warnings.filters.remove(entry)  # type: ignore[attr-defined]

    return undo


def _silence(logger: logging.Logger) -> Undo:
    level, propagate, handler = logger.level, logger.propagate, _Collector(logging.WARNING)
    logger.setLevel(logging.WARNING)
    logger.propagate = False
    logger.addHandler(handler)

    def undo() -> None:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate

    return undo


class _Collector(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger, messages = _collecting.get((None, []))
        if record.name == logger:
            messages.append(record.getMessage())


@contextmanager
def logged_warnings(logger: str) -> Iterator[list[str]]:
    """Collect the warnings and errors that a silenced logger gets from this thread or task."""
    messages: list[str] = []
    token = _collecting.set((logger, messages))
    try:
        yield messages
    finally:
        _collecting.reset(token)
