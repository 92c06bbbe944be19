"""`memtrial check`: whether models and systems are ready for a trial. And the same as a test."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...adapters.memory.contract import System
from ...adapters.memory.loader import SystemLoader
from ...adapters.memory.registry import as_named
from ...adapters.models.look_up import check_model
from ...adapters.models.providers import require_known
from ...core.errors import CallFailed, InputError, OperatorError
from ...core.spec import ModelSpec, Patience, Spec, SystemSpec
from ...core.spec.system_spec import name_of_class
from ...scoring.prices import dollars, price_of
from ..attempt.adapter import Adapter, load_adapter
from ..setup.entries import with_own_reader
from .conformance import PATIENCE, CheckStatus, Finding, examine, make_talk, worst, writes

# The tokens in and out that a system's model is assumed to take for a write, or for two turns of
# a longer one. mem0's prompt alone has 8,400.
EXTRACTION_TOKENS = 10_000, 500
# Dollars that need no notice.
CENTS = 0.1


@dataclass(frozen=True)
class CheckResult:
    """What was found of one system, reader or judge, which is its `kind`."""

    kind: str
    name: str
    status: CheckStatus
    findings: list[Finding]


def check(spec: Spec, tell: Callable[[str], None] = lambda notice: None) -> Iterator[CheckResult]:
    """Yield one check after another. A bad name or option raises before any of them is made.

    `tell` first hears of each system that may cost more than cents, and then of the steps.
    """
    for model in spec.models:
        require_known(model.provider)
    models = [("reader", spec.reader), *(("judge", each) for each in spec.judges)]
    work = [(kind, model.model, partial(_check_model, model)) for kind, model in models if model]
    with SystemLoader(map(as_named, spec.systems)) as loader:
        # A spec that names only models asks about those, not about the default systems.
        systems = spec.systems if "systems" in spec.model_fields_set or not work else ()
        prepared = {system.label: _prepare(system, loader) for system in systems}
        costs = [_cost(each, spec) for each in prepared.values() if isinstance(each, Adapter)]
        for notice in filter(None, costs):
            tell(notice)
        work += [
            ("system", label, partial(_check_system, each, spec, tell))
            for label, each in prepared.items()
        ]
        for kind, name, run in work:
            findings = run()
            yield CheckResult(kind, name, worst(findings), findings)


def check_conformance(
    system: type[System] | str,
    options: Mapping[str, Any] | None = None,
    patience: Patience | Mapping[str, float] = PATIENCE,
) -> list[Finding]:
    """Raise `AssertionError` unless `system`, a class or a name, keeps the adapter contract.

    A handicap raises nothing. It is among the findings returned, under the name "warning".
    """
    with SystemLoader() as loader:
        loaded = loader.load(system).system if isinstance(system, str) else system
        checked = loaded.Options.parse(dict(options or {}), f"options of {loaded.__name__}")
        name = system if isinstance(system, str) else name_of_class(system)
        entry = SystemSpec(name=name, own_reader=loaded.answers_itself())
        adapter = Adapter(entry, loaded.with_options(checked), checked)
        findings = examine(adapter, Patience.parse(patience, "patience"))
    if faults := [f"{f.status} {f.name}: {f.detail}" for f in findings if f.status != "PASS"]:
        raise AssertionError("\n".join([f"{loaded.__name__} does not keep the contract:", *faults]))
    return findings


def _check_model(model: ModelSpec) -> list[Finding]:
    try:
        return [Finding("look-up", "PASS", check_model(model))]
    except (CallFailed, OperatorError) as error:
        return [Finding("look-up", "FAIL", str(error))]


def _prepare(system: SystemSpec, loader: SystemLoader) -> Adapter | OperatorError:
    try:
        adapter = load_adapter(system, loader)
        adapter.check_setup()
        adapter.look_up_models()
    except OperatorError as error:
        return error
    return replace(adapter, spec=with_own_reader(system, adapter.system))


def _check_system(
    adapter: Adapter | OperatorError, spec: Spec, tell: Callable[[str], None]
) -> list[Finding]:
    if isinstance(adapter, OperatorError):
        return [Finding("set-up", "FAIL", str(adapter))]

    def tell_of(step: Finding) -> None:
        if not adapter.system.instant:
            tell(f"Checking {adapter.spec.label}: {step.name} {step.status}")

    patience = PATIENCE.model_copy(update=spec.patience.model_dump(exclude_unset=True))
    return examine(adapter, patience, tell_of)


def _cost(adapter: Adapter, spec: Spec) -> str | None:
    """A sentence on what the check will cost. None if that is known to be cents at most."""
    talks = (writes(adapter, make_talk("short")[0]), writes(adapter, make_talk("long")[0]))
    adds = [add for parts in talks for part in parts.values() for add in part]
    turns = sum(len(add.turns) for add in adds)
    sends = f"Checking {adapter.spec.label} sends it {turns} short turns in {len(adds)} writes"
    models = adapter.system.inner_models(adapter.options)
    prices = {model: price_of(model, spec.prices) for model in models}
    if unpriced := [model for model, price in prices.items() if price is None]:
        return f"{sends}. The price of {' and '.join(unpriced)} is not known."
    if not models:
        return None if adapter.system.files_only or adapter.system.keyless else f"{sends}."
    # A model without a price for output embeds, and so few turns cost next to nothing.
    each = [
        dollars(price, *EXTRACTION_TOKENS) for price in prices.values() if price and price.output
    ]
    total = max(each, default=0) * max(len(adds), turns // 2)
    if spec.max_cost is not None and total > spec.max_cost:
        raise InputError(f"Checking {adapter.spec.label} costs about ${total:.2f}. Raise max_cost.")
    return f"{sends}, for roughly ${total:.2f} of model calls." if total >= CENTS else None
