"""The nightly history: a folder of trials, each with its verdict against a baseline."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ...core.errors import InputError
from ...core.metadata import Metadata
from ...report.history import Night, render_history
from ...scoring.decisions.comparison import Regression, differences
from ...scoring.pricing.prices import price_of
from ...scoring.summary import Summary
from ..attempt.adapter import load_adapter
from ..folder.layout import Folder
from ..folder.shards import write_atomically
from ..read.compare import compare_trials
from ..read.trial import Trial
from ..setup.request import Request
from ..setup.resolve import resolve


class NightVerdict(BaseModel):
    """A night's `night.json`."""

    date: datetime
    status: Literal["verified", "regressed", "outage"]
    message: str
    baseline: str | None = None
    regressions: list[Regression] = []


def check_night(request: Request, folder: Path, baseline: Path | None, min_drop: float) -> None:
    """Nobody watches a nightly, so whatever can be refused is refused before it spends."""
    spec = request.spec
    if not 0 <= min_drop <= 1:
        raise InputError(f"min_drop is a share from 0 to 1, such as 0.02, not {min_drop}.")
    if baseline:
        _check_baseline(baseline, resolve(request, Folder(folder)).metadata)
    models = [model.model for model in spec.models]
    for adapter in (load_adapter(system, request.adapter_files) for system in spec.systems):
        models += adapter.system.inner_models(adapter.options)
    for model in models if spec.max_cost is None else ():
        price = price_of(model, spec.prices)
        if price is None or price.input or price.output:
            raise InputError(f"A nightly that pays for {model} needs a max_cost.")


def _check_baseline(baseline: Path, tonight: Metadata) -> None:
    pinned = Trial(baseline).summary()
    if not pinned.verified:
        raise InputError(f"The baseline {baseline} is not verified. Pin a verified trial.")
    if found := ", ".join(differences(pinned, tonight)):
        raise InputError(f"The baseline {baseline} is not comparable: it differs in {found}.")


def close_night(
    folder: Path, date: datetime, failure: str | None, pinned: Path | None, min_drop: float
) -> NightVerdict:
    """Record the night's verdict and redraw the history. `failure`: why it is not verified."""
    if failure:
        verdict = NightVerdict(date=date, status="outage", message=failure)
    else:
        verdict = _compared(folder, date, pinned, min_drop)
    if Folder(folder).is_trial():
        write_atomically(folder / "night.json", verdict.model_dump_json(indent=2).encode())
        write_atomically(
            folder.parent / "history.html", render_history(_nights(folder.parent)).encode()
        )
    return verdict


def _compared(folder: Path, date: datetime, pinned: Path | None, min_drop: float) -> NightVerdict:
    trial = Trial(folder)
    tonight = trial.summary()
    outages = [f"{t.system}: {t.outage}." for t in trial.aggregate.tallies if t.outage]
    good = [n for n in _nights(folder.parent) if n.status == "verified" and n.date < date]
    comparable = [folder.parent / n.name for n in good if not _differences(n.summary, tonight)]
    baseline = pinned or (comparable[-1] if comparable else None)
    verdict = NightVerdict(date=date, status="verified", message="No comparable night came before.")
    if baseline:
        comparison = compare_trials([baseline, folder], min_drop=min_drop)
        if comparison.unverified:
            raise InputError(f"The baseline {baseline} is no longer verified. Repair or remove it.")
        verdict.baseline, verdict.regressions = str(baseline), comparison.regressions
        verdict.message = " ".join(
            (f"Against {baseline}:", comparison.verdict, *comparison.warnings)
        )
        if comparison.undecided:
            outages.append(f"{verdict.message} To accept tonight, pin it once as the baseline.")
    elif good:
        changed = ", ".join(_differences(good[-1].summary, tonight))
        verdict.message += f" Nothing was compared: the last good night differs in {changed}."
    if verdict.regressions:
        verdict.status = "regressed"
        verdict.message = " ".join((*(drop.describe() for drop in verdict.regressions), *outages))
    elif outages:
        verdict.status, verdict.message = "outage", " ".join(outages)
    return verdict


def _differences(before: Summary, tonight: Summary) -> list[str]:
    shared = {s.key for s in before.leaderboard} & {s.key for s in tonight.leaderboard}
    return [*differences(before, tonight), *([] if shared else ["its systems and budgets"])]


def _summary(night: Path) -> Summary:
    """The saved one, which is quicker. A baseline must not be lost with its report."""
    try:
        return Summary.model_validate_json((night / "report.json").read_bytes())
    except (OSError, ValueError):
        return Trial(night).summary()


def _nights(history: Path) -> list[Night]:
    """Oldest first. A night that lost its files is left out."""
    nights = []
    for path in history.glob("*/night.json"):
        with suppress(OSError, ValueError, InputError):
            verdict = NightVerdict.model_validate_json(path.read_bytes())
            summary = _summary(path.parent)
            nights.append(Night(path.parent.name, verdict.date, verdict.status, summary))
    return sorted(nights, key=lambda night: night.date)
