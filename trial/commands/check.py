"""`memtrial check`: whether a spec's models and systems are ready for a trial."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ...adapters.memory.conformance import PATIENCE, Finding, Status, examine, worst
from ...adapters.models.look_up import check_before_trial, check_model
from ...adapters.models.providers import require_known
from ...core.errors import CallFailed, OperatorError
from ...core.spec import ModelSpec, Spec, SystemSpec
from ..attempt.adapter import load_adapter


@dataclass(frozen=True)
class Check:
    """`kind` is system, reader or judge."""

    kind: str
    name: str
    status: Status
    findings: list[Finding]


def check(spec: Spec) -> Iterator[Check]:
    """One check after another. A bad name or option raises before any of them is made."""
    for model in spec.models:
        require_known(model.provider)
    work: list[tuple[str, str, Callable[[], list[Finding]]]] = [
        (kind, model.model, partial(_check_model, model))
        for kind, model in (
            ("reader", spec.reader),
            *(("judge", each) for each in spec.judges),
        )
        if model
    ]
    # A spec that names only models asks about those, not about the default systems.
    if "systems" in spec.model_fields_set or not work:
        work += [("system", system.label, _prepare(system, spec)) for system in spec.systems]
    for kind, name, run in work:
        findings = run()
        yield Check(kind, name, worst(findings), findings)


def _check_model(model: ModelSpec) -> list[Finding]:
    try:
        return [Finding("look-up", "PASS", check_model(model))]
    except (CallFailed, OperatorError) as error:
        return [Finding("look-up", "FAIL", str(error))]


def _prepare(system: SystemSpec, spec: Spec) -> Callable[[], list[Finding]]:
    try:
        adapter = load_adapter(system, named=[system.name])
        adapter.check_setup()
        for model in adapter.models_to_look_up():
            check_before_trial(model)
    except OperatorError as error:
        return partial(list, [Finding("set-up", "FAIL", str(error))])
    patience = PATIENCE.model_copy(update=spec.patience.model_dump(exclude_unset=True))
    return partial(examine, adapter.system, adapter.options, patience, system.traits)
