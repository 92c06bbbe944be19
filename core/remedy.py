"""What the user can do next, as data.

A remedy's string is its wording for the terminal. A `Message` is a string that remembers the
remedies in it, so that a run's page in Prefect's UI and a saved report can word them their own way:

    raise InputError(f"{path} is a file. Choose a folder with ", Option("-o"), ".")
    Gate(name="coverage", passed=False, detail=Message("Rows are missing. ", Finish("run", folder)))

An f-string, a slice or `join` gives a plain string, without the remedies. `Message` and `+` keep
them. In a log record, pass a remedy or a message as an argument for `%s`.
"""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

S = TypeVar("S")
# A flag and its value. A spec has "" for a flag, and a switch has no value.
Argument = tuple[str, str | None]


@dataclass(frozen=True)
class Remedy:
    """A step that the user can take, or an option or command that a sentence names."""

    # The wording for the terminal, with the fields in braces.
    terminal: ClassVar[str]

    def __str__(self) -> str:
        return self.terminal.format_map(vars(self))


@dataclass(frozen=True)
class Option(Remedy):
    """A flag that is also a field of a deployment's form."""

    flag: str
    terminal = "{flag}"


@dataclass(frozen=True)
class Command(Remedy):
    """`run`, `rank`, `probe` or `rescore` on a folder. Without one, it makes a new folder."""

    name: str
    folder: str
    arguments: tuple[Argument, ...] = ()

    @staticmethod
    def to_try(dataset: object) -> "Command":
        """A first trial on a dataset that has just been written."""
        return Command("run", "", (("--dataset", str(dataset)),))

    def adding(self, flag: str, value: str | None = None) -> Self:
        others = (each for each in self.arguments if each[0] != flag)
        return replace(self, arguments=(*others, (flag, value)))

    def __str__(self) -> str:
        # The shell leaves a leading dash as it is, and it would pass for an option's.
        folder = f"./{self.folder}" if self.folder.startswith("-") else self.folder
        place = ("-o", folder) if folder and self.name != "rescore" else (folder,)
        return shlex.join(filter(None, chain(("memtrial", self.name), place, *self.arguments)))


@dataclass(frozen=True)
class Finish(Command):
    """A whole sentence that says to finish a folder with a command."""

    lead_in: str = "Run"

    def __str__(self) -> str:
        return f"{self.lead_in}: {super().__str__()}"


@dataclass(frozen=True)
class Resume(Remedy):
    """The verb for going on with the same parameters, as in "Resume later" or "and resume"."""

    words: str = "Resume"
    terminal = "{words}"


class AskAgain(Remedy):
    """Ask again where a system itself failed."""

    terminal = "Resume with --retry-failed to ask again."


class RaiseCap(Remedy):
    """Go on under a higher cost cap."""

    terminal = "Resume with a higher --max-cost."


@dataclass(frozen=True)
class BeginFrom(Remedy):
    """Begin a new folder from this one."""

    folder: str

    def __str__(self) -> str:
        return f"run the same command with: --from {shlex.quote(self.folder)} -o NEW"


@dataclass(frozen=True)
class SetKey(Remedy):
    """Set the variable that the sentence before has named."""

    variable: str
    terminal = "Set it in the environment or .env."


@dataclass(frozen=True)
class ChooseFrom(Remedy):
    """Choose one of the names that `memtrial list KIND` shows."""

    kind: str
    names: Sequence[str]
    terminal = "See memtrial list {kind}."


Wording = Callable[[Remedy], str]


class Message(str):
    """Text with remedies in it. As a string it is worded for the terminal."""

    parts: tuple[str | Remedy, ...]

    def __new__(cls, *parts: str | Remedy) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(
            piece for part in parts for piece in (part.parts if isinstance(part, cls) else [part])
        )
        return message

    def __add__(self, other: str | Remedy) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str | Remedy) -> "Message":
        return Message(other, self)


def worded(text: str | Remedy, wording: Wording) -> str:
    """The text, with each of its remedies as `wording` puts it."""
    return "".join(x if isinstance(x, str) else wording(x) for x in Message(text).parts)


def worded_summary(summary: S, wording: Wording) -> S:
    """A copy of a summary of any kind, with its own texts and its gates as `wording` puts them."""

    def reworded(value: object) -> object:
        if isinstance(value, list):
            return list(map(reworded, value))
        return worded(value, wording) if isinstance(value, Message) else value

    model: Any = summary
    fields = {name: reworded(value) for name, value in model}
    fields["gates"] = [g.model_copy(update={"detail": reworded(g.detail)}) for g in model.gates]
    copy: S = model.model_copy(update=fields)
    return copy


def for_a_saved_report(remedy: Remedy) -> str:
    """The terminal's wording without absolute paths, since a saved page may be published."""

    def cut(value: str) -> str:
        return Path(value).name if Path(value).is_absolute() else value

    if isinstance(remedy, Command):
        arguments = tuple((flag, value and cut(value)) for flag, value in remedy.arguments)
        remedy = replace(remedy, folder=cut(remedy.folder), arguments=arguments)
    return str(remedy)
