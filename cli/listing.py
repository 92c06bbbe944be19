"""`memtrial list`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument

from ..core.errors import InputError, suggest
from ..core.text import for_terminal

Lines = Iterator[tuple[str, ...]]


def _systems() -> Lines:
    from ..adapters.memory.registry import entries

    yield from ((name, entry.tested, entry.summary) for name, entry in entries().items())


def _datasets() -> Lines:
    from ..data.datasets import NAMED

    yield from NAMED.items()


def _presets() -> Lines:
    from ..trial.setup.request import PRESETS, describe_preset

    yield from ((name, describe_preset(name)) for name in PRESETS)


def _protocols() -> Lines:
    from ..scoring.protocols.definitions import PROTOCOLS

    yield from ((name, protocol.summary) for name, protocol in PROTOCOLS.items())


def _trials() -> Lines:
    from ..trial.folder.layout import Folder

    found = (file for depth in ("*", "*/*") for file in Path("results").glob(f"{depth}/trial.json"))
    for folder in (Folder(file.parent) for file in sorted(found)):
        try:
            trial = folder.metadata(None)
        except InputError as error:
            yield str(folder.path), "unreadable", str(error)
        else:
            systems = ", ".join(system.label for system in trial.spec.systems)
            named = {"benchmark": trial.dataset.name, "rank": f"rank on {trial.dataset.name}"}
            what = named.get(trial.kind, trial.kind)
            yield str(folder.path), folder.status(), f"{what}: {systems}"


KINDS: dict[str, Callable[[], Lines]] = {
    "systems": _systems,
    "datasets": _datasets,
    "presets": _presets,
    "protocols": _protocols,
    "trials": _trials,
}


def listing(
    kind: Annotated[str | None, Argument(metavar=f"[{'|'.join(KINDS)}]")] = None,
) -> None:
    """List what exists. Trials are looked for under results/."""
    if kind and kind not in KINDS:
        hint = suggest(kind, KINDS) or f" Choose from: {', '.join(KINDS)}."
        raise InputError(f'There is no list of "{kind}".{hint}')
    for name in [kind] if kind else KINDS:
        lines = [[for_terminal(cell, "?") for cell in line] for line in KINDS[name]()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        if not kind and lines:
            print(f"{name}:")
        for line in lines:
            cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
            print(("" if kind else "  ") + "  ".join(cells).rstrip())
