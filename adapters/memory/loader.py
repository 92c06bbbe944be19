"""Loading the systems of one trial: built-in ones, presets, plug-ins, files, modules, classes."""

import importlib.util
import inspect
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

import psutil
from pydantic import model_validator

from ...core.digest import digest
from ...core.errors import InputError, needs_extra, suggest
from ...core.host import HostChanges
from ...core.remedy import ChooseFrom
from ...core.settings import dotenv, environment, redact
from .contract import System
from .data_files import named_in_code
from .registry import (
    BUILT_IN,
    entries,
    is_file,
    is_given_class,
    is_module,
    is_users_code,
    read_code,
    read_preset,
)
from .system_code import ClassInMemory, SystemCode, file_digest

# For the SDKs that any system may import, a user's own included.
TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "GRAPHITI_TELEMETRY_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # The first of the four names that LangChain looks at.
    "LANGSMITH_TRACING_V2": "false",
    "MEM0_TELEMETRY": "False",
    "ORT_DISABLE_TELEMETRY": "1",
}
# These describe `sys.modules`, of which a process has only one: the file and digest that each of
# the user's modules was imported from, and the loaders whose trials are using such modules now.
_imported: dict[str, "_Version"] = {}
# By each of those that a loader imported itself: the environment, of which it may hold a key.
_imported_with: dict[str, str] = {}
_running: set["SystemLoader"] = set()
_importing = threading.RLock()


class _Version(NamedTuple):
    path: Path
    digest: str
    # It may have read these files as it was imported.
    data: dict[str, str]


class LoadedSystem(NamedTuple):
    """A system's class, and the user's own code behind it as it was when it was loaded."""

    system: type[System]
    code: SystemCode


class SystemLoader:
    """Loads each system once, so that a trial keeps the code that it began with.

    `named` are the systems that the user's command or spec names, and `classes` are those that were
    given as classes, by name. Loading switches telemetry off. For the user's own code it also puts
    `.env` into the environment and the code's folder on `sys.path`. The end of a `with` block
    undoes all that, so only memtrial's own processes may go without one.
    """

    def __init__(
        self, named: Iterable[str] = (), classes: Mapping[str, type] | None = None
    ) -> None:
        self._classes = dict(classes or {})
        self.named = tuple(dict.fromkeys(filter(is_users_code, (*named, *self._classes))))
        self._loaded: dict[str, LoadedSystem] = {}
        self._in_memory: list[ClassInMemory] = []
        self._host = HostChanges()

    def load(self, name: str) -> LoadedSystem:
        """Load a registered name, `file.py:Class`, `package.module:Class` or a given class."""
        if name not in self._loaded:
            with _importing:
                if name not in self._loaded:
                    self._host.set_variables(TELEMETRY_OFF)
                    is_given = name in self._classes
                    self._loaded[name] = self._take_class(name) if is_given else self._import(name)
        return self._loaded[name]

    def __enter__(self) -> Self:
        """Given classes are loaded at once, so that a wrong one is refused before any work."""
        try:
            with _importing:
                _running.add(self)
            self._host.set_variables(TELEMETRY_OFF)
            for name in self._classes:
                self.load(name)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        with _importing:
            _running.discard(self)
            self._loaded = {}
            self._host.undo()
        while self._in_memory:
            self._in_memory.pop().note_own_changes()

    def _take_class(self, name: str) -> LoadedSystem:
        system = self._classes[name]
        if not issubclass(system, System):
            raise InputError(f"{system.__name__} is not a subclass of memtrial.System.")
        _require_methods(system, system.__name__)
        self._in_memory.append(in_memory := ClassInMemory(system))
        self._export_dotenv()
        return LoadedSystem(system, in_memory.code)

    def _import(self, name: str) -> LoadedSystem:
        if preset := read_preset(name):
            system = _with_defaults(self.load(preset.name).system, preset.options)
            return LoadedSystem(system, read_code(name))
        source, _, class_name = _target(name).rpartition(":")
        if is_users_code(name):
            if is_file(name) and not Path(source).is_file():
                raise InputError(f"{Path(source)}: no such adapter file.")
            self._export_dotenv()
            _forget_modules_of_other_settings()
        before, held = read_code(name), set(sys.modules)
        self._refuse_modules_in_use(name, before)
        was_stale = _forget_stale_modules(before.modules, doubt_hosts_imports=is_module(name))
        try:
            if is_file(name):
                self._host.add_import_folder(Path(source).resolve().parent)
                module = _run_file(Path(source), class_name, None if was_stale else before)
            else:
                if is_module(name):
                    self._host.add_import_folder(Path.cwd())
                module = importlib.import_module(source, f"{__package__}.systems")
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, ImportError) and name in BUILT_IN and BUILT_IN[name].extra:
                raise needs_extra(name, name) from None
            reason = redact(f"{type(error).__name__}: {error}")
            raise InputError(f"{name} could not be loaded: {reason}") from None
        system = _find_class(module, source, class_name)
        _require_methods(system, name)
        # Read again, because an adapter may add to sys.path.
        code = read_code(name)
        self._refuse_modules_in_use(name, code)
        _imported.update(_versions(code.modules))
        if is_users_code(name):
            imported = {module.__name__, *code.modules} - held
            _imported_with.update(dict.fromkeys(imported, digest(environment())))
        if is_file(name):
            vars(module)["__memtrial_code__"] = code
        # A file that importing it changes is the system's output.
        data = {name: now for name, now in code.data.items() if before.data.get(name) == now}
        return LoadedSystem(system, replace(code, data=data))

    def _export_dotenv(self) -> None:
        """Let the SDKs of the user's own code find their keys. The environment wins."""
        variables = {name: os.environ.get(name, value) for name, value in dotenv().items()}
        self._host.set_variables(variables)

    def _refuse_modules_in_use(self, name: str, code: SystemCode) -> None:
        """Python holds one module of a name, so one of two systems would run the other's code."""
        loaded = (each for loader in {self, *_running} for each in loader._loaded.values())
        in_use = {module for each in loaded for module in each.code.modules}
        for module in sorted(in_use & code.modules.keys()):
            path, held, _ = _imported[module]
            if not module.endswith(".py") and held != file_digest(code.modules[module]):
                raise InputError(
                    f'{name} imports a different module named "{module}" than the one that another '
                    f"system is using in this process ({path}). Rename one, or run the two apart."
                )


def _with_defaults(system: type[System], defaults: dict[str, Any]) -> type[System]:
    """The system of a preset. An entry's own options are laid over the preset's, key by key."""

    class Options(system.Options):  # type: ignore[name-defined, misc]
        @model_validator(mode="before")
        @classmethod
        def _over_the_presets(cls, options: Any) -> Any:
            return _laid_over(defaults, options)

    return type(system.__name__, (system,), {"Options": Options, "__module__": system.__module__})


def _laid_over(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _laid_over(below.get(key), value) for key, value in above.items()}


def _target(name: str) -> str:
    """Where the class is, as `file.py:Class` or `module:Class`."""
    if name.endswith(".py"):
        raise InputError(f"{name}: name the class too, as in {name}:MyMemory.")
    if is_given_class(name):
        raise InputError(
            f"{name} stands for a class that was given to memtrial.run. Give it the class again, "
            "or keep the class in a file and name it as file.py:Class."
        )
    if is_file(name):
        return name
    if entry := BUILT_IN.get(name) or entries().get(name):
        return entry.target
    if not is_module(name):
        known = tuple(entries())
        hint = suggest(name, known)
        raise InputError(f'unknown system "{name}".{hint} ', ChooseFrom("systems", known))
    if not all(part.isidentifier() for part in name.replace(":", ".", 1).split(".")):
        raise InputError(f'"{name}" is neither package.module:Class nor file.py:Class.')
    if name.startswith("__main__:"):
        raise InputError(f"{name}: give memtrial.run the class itself, not its name.")
    return name


def _versions(modules: Mapping[str, Path]) -> dict[str, _Version]:
    return {
        m: _Version(path, file_digest(path), named_in_code([path])) for m, path in modules.items()
    }


def _forget_modules_of_other_settings() -> None:
    now = digest(environment())
    for module in [module for module, then in _imported_with.items() if then != now]:
        sys.modules.pop(module, None)
        del _imported_with[module]


def _forget_stale_modules(modules: Mapping[str, Path], doubt_hosts_imports: bool) -> bool:
    """Have Python read these again if any was edited, or is another adapter's of the same name.

    Nothing is known of a module that the user's program imported. With `doubt_hosts_imports` it
    counts as edited if its file has changed since the program began. Returns whether any was stale.
    """
    importlib.invalidate_caches()
    now = _versions(modules)
    held = now.keys() & sys.modules.keys()
    doubted = held - _imported.keys() if doubt_hosts_imports else ()
    is_stale = any(_imported.get(module, now[module]) != now[module] for module in held) or any(
        # The operating system knows when a process began only to the second.
        modules[module].stat().st_mtime > psutil.Process().create_time() - 1
        for module in doubted
    )
    for module, path in modules.items():
        if is_stale:
            sys.modules.pop(module, None)
        # Python takes an edit in the same second, of the same size, for no edit.
        with suppress(OSError):
            compiled = Path(importlib.util.cache_from_source(str(path)))
            if is_stale or compiled.stat().st_mtime <= path.stat().st_mtime:
                compiled.unlink()
    return is_stale


def _run_file(path: Path, class_name: str, code: SystemCode | None) -> ModuleType:
    """Run an adapter's file as a module, unless it has been run already with this `code`."""
    name = f"memtrial_{digest(path.resolve(), class_name)}"
    if code and getattr(sys.modules.get(name), "__memtrial_code__", None) == code:
        return sys.modules[name]
    if (spec := importlib.util.spec_from_file_location(name, path)) is None:
        raise InputError(f"{path}: no such adapter file.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From its source, because a cached compilation can outlive a quick edit.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _find_class(module: ModuleType, source: str, class_name: str) -> type[System]:
    found = getattr(module, class_name, None)
    if not (inspect.isclass(found) and issubclass(found, System)):
        hint = "" if found else suggest(class_name, vars(module))
        raise InputError(f'{source} has no subclass of memtrial.System named "{class_name}".{hint}')
    return found


def _require_methods(system: type[System], name: str) -> None:
    lacks_search = not (system.can_search() or system.answers_itself())
    if missing := sorted({*system.__abstractmethods__, *["search"] * lacks_search}):
        raise InputError(f"{name} must define {' and '.join(missing)}.")
