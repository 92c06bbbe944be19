"""Dropping the stores that a trial has left behind, and no others."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ...adapters.memory.registry import is_file
from ...core.errors import CallFailed, InputError
from ..attempt.adapter import load_adapter
from ..attempt.attempt import Attempt, Terms
from ..attempt.stores import Stores
from ..folder.layout import Folder, Unit
from ..setup.request import read_request


def clean(path: Path, files: Sequence[str] = ()) -> Iterator[tuple[str, Exception | None]]:
    """Yields each store's name with what kept it, if anything. `files` are trusted adapters."""
    folder = Folder(path)
    spec = folder.metadata(None).spec
    named = read_request(None, {"systems": list(files)}).spec.systems if files else ()
    places = {Path(system.name).name: system.name for system in named if is_file(system.name)}
    with folder.lock(), Attempt.begin(folder, Terms()) as attempt:
        for system in spec.systems:
            system = system.model_copy(
                update={"name": places.get(Path(system.name).name, system.name)}
            )
            for run in spec.runs_of(system):
                for group in attempt.groups:
                    stores = Stores(attempt, Unit(system.label, run, group))
                    for record in stores.records():
                        if record.dropped:
                            continue
                        try:
                            adapter = load_adapter(system, places.values())
                            adapter.check_setup()
                            failure: CallFailed | InputError | None = stores.drop(adapter, record)
                        except InputError as error:
                            failure = error
                        yield record.row.store, failure
