"""The kinds of trial by name, and opening a results folder of any of them."""

from pkgutil import resolve_name
from typing import Any

from .core.metadata import KindName
from .core.text import at_home
from .trial.folder.layout import Folder
from .trial.read.kind import Kind, Place, Results
from .trial.read.trial import Trial

KINDS: dict[KindName, str] = {
    "benchmark": "memtrial.trial.read.trial:BENCHMARK",
    "rank": "memtrial.probes.rank.results:RANK",
    "probe": "memtrial.probes.probe.results:PROBE",
}


def kind_of(path: Place) -> Kind:
    kind: Kind = resolve_name(KINDS[Folder(at_home(path)).metadata(None).kind])
    return kind


def open_results(path: Place) -> Results[Any]:
    return kind_of(path).results(path)


def open_trial(path: Place) -> Trial | Any:
    """A benchmark's `Trial`. A folder of `rank` or `probe` has `summary`, `rows` and `sql` too."""
    return open_results(path)
