"""Whether a system keeps the contract, shown on scratch stores. `memtrial check` runs the same."""

from collections.abc import Mapping
from typing import Any

from ....core.settings import switch_telemetry_off
from ....core.spec import Patience
from ....core.spec.traits import ORDINARY, OWN_READER, traits_of
from ..contract import System
from ..registry import load_system
from .examination import examine
from .findings import Finding, Status, worst
from .scratch import Subject

__all__ = ["PATIENCE", "Finding", "Status", "Subject", "check_conformance", "examine", "worst"]

PATIENCE = Patience(attempts=3)


def check_conformance(
    system: type[System] | str,
    options: Mapping[str, Any] | None = None,
    patience: Patience | Mapping[str, float] = PATIENCE,
) -> list[Finding]:
    """Raise `AssertionError` unless `system`, a class or a name, keeps the adapter contract.

    A handicap raises nothing. It is among the findings returned, under the name "warning".
    """
    switch_telemetry_off()
    loaded = load_system(system) if isinstance(system, str) else system
    checked = loaded.Options.parse(dict(options or {}), f"options of {loaded.__name__}")
    traits = traits_of(system) if isinstance(system, str) else ORDINARY
    traits = OWN_READER if loaded.answers_itself() else traits
    subject = Subject(loaded, checked, traits, loaded.roles, loaded.unit, loaded.stores)
    findings = examine(subject, Patience.parse(patience, "patience"))
    if faults := [f"{f.status} {f.name}: {f.detail}" for f in findings if f.status != "PASS"]:
        raise AssertionError("\n".join([f"{loaded.__name__} does not keep the contract:", *faults]))
    return findings
