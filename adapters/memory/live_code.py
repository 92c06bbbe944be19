"""Digests of a class as it is in memory, for one that has no file to read: a notebook's, a test's.

They cover its compiled code, and the user's own functions, classes and values that this refers to.
An object of another library counts by its type, its `repr` and its plain public attributes.
"""

import dis
import hashlib
import re
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial, partialmethod
from importlib import import_module
from importlib.util import resolve_name
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic.fields import FieldInfo

from ...core.digest import digest
from .own_code import digests, is_own, own_modules

# The digest of each function, attribute and variable, by its module and its name.
Parts = dict[tuple[str, str], str]

_ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,}")
_PRIVATE_OR_SECRET = re.compile(r"^_|(key|token|secret|password)$", re.IGNORECASE)
# What each of these holds.
_HOLDERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    property: ("fget", "fset"),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    FieldInfo: ("default", "default_factory", "metadata"),
    re.Pattern: ("pattern", "flags"),
    CodeType: ("co_code", "co_consts", "co_names", "co_varnames", "co_exceptiontable"),
}
# By class name, part and digest after a trial: the digest before it, or None if the part was new.
_before_trials: dict[tuple[str, tuple[str, str], str], str | None] = {}


class LiveCode:
    """`code` has a digest for the class, and one for each other module of the user's behind it."""

    def __init__(self, system: type) -> None:
        self._system = system
        self._parts = {
            part: before
            for part, now in _Walk(system).parts.items()
            if (before := _before_trials.get((system.__name__, part, now), now))
        }
        by_module = defaultdict(list)
        for (module, name), value in sorted(self._parts.items()):
            by_module[module].append((name, value))
        self.code = {f"the class {system.__name__}": digest(by_module.pop(system.__module__, []))}
        for module, parts in by_module.items():
            self.code[module] = digest(parts)
            # The files too, for what is looked up by a computed name or is not Python.
            self.code |= digests(own_modules(module)) if module != "__main__" else {}

    def note_state(self) -> None:
        """Call it after a trial. What the system itself has changed, such as a log, is no edit."""
        for part, now in _Walk(self._system).parts.items():
            if now != (before := self._parts.get(part)):
                _before_trials[self._system.__name__, part, now] = before


class _Walk:
    """Visits each of the user's classes and functions that can be reached from one class."""

    def __init__(self, system: type) -> None:
        self.parts: Parts = {}
        self._home = system.__module__
        self._names: dict[int, str] = {}
        self._namesakes = Counter[str]()
        self._unvisited = deque[type | FunctionType]()
        self._name(system)
        while self._unvisited:
            found = self._unvisited.popleft()
            if isinstance(found, type):
                self._visit_class(found)
            else:
                self._visit_function(found)

    def _is_own(self, found: type | FunctionType | ModuleType) -> bool:
        """The class's own package counts wherever it is installed."""
        module, package = _module_of(found), self._home.partition(".")[0]
        if module in ("abc", "types"):
            # A class that is made by a call takes the name of the module that made it.
            return isinstance(found, type) and not hasattr(sys.modules[module], found.__name__)
        is_at_home = module.partition(".")[0] == package != "memtrial"
        return is_at_home or module == self._home or is_own(module)

    def _name(self, found: type | FunctionType) -> str:
        if id(found) not in self._names:
            self._namesakes[found.__name__] += 1
            self._names[id(found)] = f"{found.__name__}#{self._namesakes[found.__name__]}"
            self._unvisited.append(found)
        return self._names[id(found)]

    def _visit_class(self, found: type) -> None:
        name = self._name(found)
        self._add(found.__module__, name, found.__bases__)
        for attribute, value in list(vars(found).items()):
            is_method = isinstance(value, FunctionType | classmethod | staticmethod)
            is_bookkeeping = attribute.startswith(("__", "_abc_")) and not is_method
            if not is_bookkeeping or attribute == "__pydantic_fields__":
                self._add(found.__module__, f"{name}.{attribute}", value)

    def _visit_function(self, found: FunctionType) -> None:
        module, name, code = _module_of(found), self._name(found), found.__code__
        self._add(module, name, (code, found.__defaults__, found.__kwdefaults__))
        used = sorted({each for inner in _nested(code) for each in inner.co_names})
        modules: list[object] = list(_imported_inside(found))
        for variable, cell in zip(code.co_freevars, found.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                self._add(module, f"{name}.{variable}", cell.cell_contents)
                modules.append(cell.cell_contents)
        for variable in _globals_read(code):
            if variable in found.__globals__ and not variable.startswith("__"):
                self._add(module, variable, found.__globals__[variable])
                modules.append(found.__globals__[variable])
        self._visit_modules(modules, used)

    def _visit_modules(self, values: list[object], used: list[str]) -> None:
        """Of the user's modules among `values`, the attributes whose names a function uses."""
        seen = set()
        while values:
            module = values.pop()
            if isinstance(module, ModuleType) and module not in seen and self._is_own(module):
                seen.add(module)
                self._add(module.__name__, "", None)
                for name in (name for name in used if name in vars(module)):
                    self._add(module.__name__, name, vars(module)[name])
                    values.append(vars(module)[name])

    def _add(self, module: str, name: str, value: object) -> None:
        """Without recursion, because a store may be a long chain of objects."""
        if (module, name) in self.parts:
            return
        hashed, unread = hashlib.sha256(), [value]
        # The values are held so that no other takes the id of one.
        seen: dict[int, tuple[int, object]] = {}
        while unread:
            value = unread.pop()
            if id(value) in seen:
                hashed.update(b"again %d" % seen[id(value)][0])
                continue
            text, held = self._describe(value)
            if held and not isinstance(value, tuple | frozenset | CodeType):
                seen[id(value)] = len(seen), value
            hashed.update(ascii((type(value).__name__, text, len(held))).encode())
            unread += held
        self.parts[module, name] = hashed.hexdigest()

    def _describe(self, value: Any) -> tuple[str, list[Any]]:
        """What a value is, and the values that it holds."""
        kind = type(value)
        if value is None or kind in (str, bytes, int, float, bool):
            return repr(value), []
        if issubclass(kind, type | FunctionType) and self._is_own(value):
            return self._name(value), []
        if issubclass(kind, ModuleType):
            return value.__name__, []
        for holder, attributes in _HOLDERS.items():
            if issubclass(kind, holder):
                return "", [getattr(value, attribute) for attribute in attributes]
        text, held = "", []
        if self._is_own(kind):
            held = [kind, object.__getstate__(value)]
        if issubclass(kind, dict):
            held += [each for item in list(dict.items(value)) for each in item]
        elif issubclass(kind, set | frozenset):
            held += sorted(value, key=repr)
        elif issubclass(kind, list | tuple | deque):
            held += value
        elif not held:
            text, held = _foreign(value), _settings(value)
        elif issubclass(kind, str | bytes | int | float):
            text = _foreign(value)
        return text, held


def _settings(value: object) -> list[object]:
    """What another library's object plainly holds: a model's name, or a function that it wraps."""
    try:
        attributes = {} if isinstance(value, type) else dict(vars(value))
    except Exception:  # It has none, or is a proxy that can't say.
        return []
    return [
        (name, held)
        for name, held in attributes.items()
        if name == "__wrapped__"
        or (type(held) in (str, int, float, bool) and not _PRIVATE_OR_SECRET.search(name))
        or (isinstance(held, FunctionType) and is_own(_module_of(held)))
    ]


def _foreign(value: Any) -> str:
    text = getattr(type(value), "__module__", "")
    with suppress(Exception):
        text += _ADDRESS.sub("", repr(value))
        # The repr of a large array leaves most of it out.
        text += hashlib.sha256(memoryview(value).tobytes()).hexdigest()
    return text


def _module_of(found: type | FunctionType | ModuleType) -> str:
    """A function's own, and not that of one which it wraps."""
    if isinstance(found, ModuleType):
        return found.__name__
    return found.__module__ if isinstance(found, type) else found.__globals__.get("__name__", "")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _globals_read(code: CodeType) -> list[str]:
    steps = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    return [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]


def _imported_inside(function: FunctionType) -> Iterator[ModuleType]:
    """The user's modules that it imports when called, imported now so that they can be read."""
    for code in _nested(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                # If it fails, the system meets the same error and it is reported there.
                with suppress(Exception):
                    package = function.__globals__.get("__package__")
                    module = resolve_name("." * level.argval + step.argval, package)
                    if own_modules(module):
                        __import__(module, fromlist=names.argval or ())
                        yield import_module(module)
                        yield sys.modules[module.partition(".")[0]]
