"""`memtrial list`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument

from ...core.errors import InputError, suggest
from ...core.text import for_terminal

Lines = Iterator[tuple[str, ...]]


def _systems() -> Lines:
    from ...adapters.memory.registry import entries

    yield from ((name, entry.tested, entry.summary) for name, entry in entries().items())


def _datasets() -> Lines:
    from ...data.datasets.registry import named_datasets

    yield from ((name, source.summary) for name, (_, source) in named_datasets().items())


def _published() -> Lines:
    from ...data.published.catalogue import PUBLISHED

    for name, each in PUBLISHED.items():
        models = f"reader {each.reader}, judge {each.judge}"
        yield name, f"{each.system}; {models}; {each.repository.name} ({each.repository.licence})"


def _presets() -> Lines:
    from ...trial.setup.request import PRESETS, describe_preset

    yield from ((name, describe_preset(name)) for name in PRESETS)


def _protocols() -> Lines:
    from ...scoring.protocols.definitions import PROTOCOLS

    yield from ((name, protocol.summary) for name, protocol in PROTOCOLS.items())


def _trials() -> Lines:
    from ...kinds import kind_of
    from ...trial.folder.layout import Folder

    found = (file for depth in ("*", "*/*") for file in Path("results").glob(f"{depth}/trial.json"))
    for folder in (Folder(file.parent) for file in sorted(found)):
        try:
            trial = folder.metadata(None)
        except InputError as error:
            yield str(folder.path), "unreadable", str(error)
        else:
            systems = ", ".join(system.label for system in trial.spec.systems)
            kind = kind_of(folder.path)
            status = {True: "verified", False: kind.unverified, None: "unfinished"}
            title = kind.title.format(dataset=trial.dataset.name)
            yield str(folder.path), status[folder.was_verified()], f"{title}: {systems}"


LISTS: dict[str, Callable[[], Lines]] = {
    "systems": _systems,
    "datasets": _datasets,
    "published": _published,
    "presets": _presets,
    "protocols": _protocols,
    "trials": _trials,
}


def listing(
    kind: Annotated[str | None, Argument(metavar=f"[{'|'.join(LISTS)}]")] = None,
) -> None:
    """List what exists. Trials are looked for under results/."""
    if kind and kind not in LISTS:
        hint = suggest(kind, LISTS) or f" Choose from: {', '.join(LISTS)}."
        raise InputError(f'There is no list of "{kind}".{hint}')
    for name in [kind] if kind else LISTS:
        lines = [[for_terminal(cell, "?") for cell in line] for line in LISTS[name]()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        if not kind and lines:
            print(f"{name}:")
        for line in lines:
            cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
            print(("" if kind else "  ") + "  ".join(cells).rstrip())
