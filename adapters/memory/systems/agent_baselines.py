"""What an agent can do without any memory product: grep plain files, or keep a summary."""

import time
from collections.abc import Iterator
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import regex
from pydantic import ConfigDict, Field

from ....core.context import as_memories, fit, render
from ....core.errors import BadCall, InputError
from ....core.records import ChatSession, Memory, Prompt, Query, Tool
from ..kit.tools import Arguments, template
from .baselines import LocalFiles

# Seconds of computing for one pattern.
GREP_SECONDS = 2
# Compiling a pattern writes its counted repeats out, and has no timeout.
MOST_REPEATS = 10_000
# The tokens of a summary under the `vendor` budget.
SHIPPED_TOKENS = 2048


class List(Arguments):
    """List the files, oldest first. Each holds one chat session, with a message on each line."""

    start: int = Field(1, ge=1, description="The number of the first file to list.")
    limit: int = Field(20, ge=1, description="The most files to list.")


class Grep(Arguments):
    """Find the lines of all files that match a regular expression. Case is ignored."""

    pattern: str = Field(min_length=1, max_length=1000)
    start: int = Field(1, ge=1, description="The number of the first match to show.")
    limit: int = Field(10, ge=1, description="The most matches to show.")


class Read(Arguments):
    """Read lines of one file."""

    model_config = ConfigDict(str_strip_whitespace=True)

    file: str = Field(description="Its name, such as D1.md.")
    start: int = Field(1, ge=1, description="The number of the first line to read.")
    limit: int = Field(10, ge=1, description="The most lines to read.")


class Files(LocalFiles):
    """The turn `D3:7` is line 7 of `D3.md`."""

    verbatim = True

    def add(self, session: ChatSession) -> None:
        path = self.store.path / f"{session.id.partition('.')[0]}.md"
        with path.open("a", encoding="utf-8") as file:
            file.writelines(f"- {render(turn)}\n" for turn in as_memories([session]))

    @cached_property
    def files(self) -> dict[str, list[Memory]]:
        """The lines by file name. A tool only looks a name up here, so it opens no other path."""
        paths = sorted(self.store.path.glob("*.md"), key=lambda path: (len(path.name), path.name))
        return {path.name: list(_lines(path)) for path in paths}

    def memories(self) -> list[Memory]:
        return [line for lines in self.files.values() for line in lines]

    def search(self, query: Query) -> list[Memory]:
        raise InputError("files has no search. Only the reader of run --tools can use it.")

    def reading_tools(self) -> list[Tool]:
        return [List.tool(), Grep.tool(), Read.tool()]

    def call_reading_tool(self, name: str, arguments: dict[str, Any]) -> list[Memory] | BadCall:
        try:
            if name == "grep":
                grep = Grep.of(arguments)
                return _page(self._matches(grep.pattern), grep.start, grep.limit)
            if name == "read":
                read = Read.of(arguments)
                if read.file not in self.files:
                    raise BadCall("there is no such file")
                return _page(self.files[read.file], read.start, read.limit)
            page = List.of(arguments)
            return _page([_listed(*file) for file in self.files.items()], page.start, page.limit)
        except BadCall as error:
            return error

    def _matches(self, pattern: str) -> list[Memory]:
        costly, found = BadCall("the pattern is too costly. Use a simpler one"), []
        counts = (regex.sub(r"\D", "", count) for count in regex.findall(r"\{[^,}]*", pattern))
        if prod(max(int(count or 1), 1) for count in counts) > MOST_REPEATS:
            raise costly
        deadline = time.thread_time() + GREP_SECONDS
        try:
            compiled = regex.compile(pattern, regex.IGNORECASE, cache_pattern=False)
            for line in self.memories():
                if compiled.search(line.text.partition(" ")[2], timeout=GREP_SECONDS):
                    found.append(line)
                if time.thread_time() > deadline:
                    raise TimeoutError
        except (TimeoutError, MemoryError, RecursionError):
            raise costly from None
        # Some faulty patterns raise other errors than `regex.error`.
        except Exception as error:
            raise BadCall(f"the pattern is not a regular expression: {error}") from None
        return found


def _lines(path: Path) -> Iterator[Memory]:
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        yield Memory(f"{path.name}:{number}: {line.removeprefix('- ')}", (f"{path.stem}:{number}",))


def _listed(name: str, lines: list[Memory]) -> Memory:
    date = regex.match(r"\S+ (\[\d+ \w+ [\d :]+\])", lines[0].text) if lines else None
    return Memory(f"{name} {date[1] if date else ''} {len(lines)} lines")


def _page(lines: list[Memory], start: int, limit: int) -> list[Memory]:
    end = start - 1 + limit
    more = [Memory(f"({len(lines) - end} more, from start={end + 1})")] if lines[end:] else []
    return lines[start - 1 : end] + more


class Summary(LocalFiles):
    verbatim = False

    def add(self, session: ChatSession) -> None:
        raise InputError("summary is written by the reader's model, so only run can measure it.")

    def writing_prompt(self, session: ChatSession, budget: int | None) -> Prompt:
        summary, messages = fit(self.memories(), None).text, fit(as_memories([session]), None).text
        # Names and dates take more tokens than most words do.
        words = int(0.6 * (budget or SHIPPED_TOKENS))
        return Prompt(template("summary").prompt(summary, messages, words))

    def keep_writing(self, session: ChatSession, budget: int | None, reply: str) -> None:
        kept = fit(map(Memory, filter(str.strip, reply.splitlines())), budget or SHIPPED_TOKENS)
        (self.store.path / "summary.md").write_text(kept.text, encoding="utf-8")

    def memories(self) -> list[Memory]:
        path = self.store.path / "summary.md"
        return list(map(Memory, path.read_text("utf-8").splitlines())) if path.exists() else []

    def search(self, query: Query) -> list[Memory]:
        return self.memories()
