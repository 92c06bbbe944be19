"""The nightly history: a folder of trials, each with its verdict against a baseline."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ...core.errors import InputError
from ...core.metadata import Metadata
from ...report.history import Night, render_history
from ...scoring.comparison import Regression, incomparable
from ...scoring.prices import price_of
from ...scoring.queries import Tally
from ...scoring.summary import Summary
from ..attempt.adapter import load_adapter
from ..attempt.attempt import Attempt
from ..folder.shards import write_atomically
from ..read.results import compare_results
from ..read.trial import Trial
from ..setup.prepare import prepare
from ..setup.request import Request

RETRY = "Choose Retry in its run's ⋮ menu"
NO_BASELINE = "No comparable night came before."
# What the history says of a night until it is closed, and for ever if its machine goes down.
NOT_ENDED = f"The night began and has not ended. {RETRY} if that is no longer going."


class NightVerdict(BaseModel):
    """A night's `night.json`."""

    date: datetime
    status: Literal["verified", "regressed", "outage"]
    message: str
    baseline: str | None = None
    regressions: list[Regression] = []
    # The name of the night that its chain of baselines began with. None if it began one itself.
    first: str | None = None


@dataclass(frozen=True)
class Tonight:
    """A night that is being run. Unless one is `pinned`, its baseline is the last good night."""

    folder: Path
    date: datetime
    pinned: Path | None = None
    min_drop: float = 0

    def open(self) -> None:
        """Enter the night as an outage, so that it is in the history however it ends."""
        self._save(NightVerdict(date=self.date, status="outage", message=NOT_ENDED))

    def is_open(self) -> bool:
        """Whether the night is still without a verdict."""
        try:
            return _verdict(self.folder).message == NOT_ENDED
        except (OSError, ValueError):
            return True

    @contextmanager
    def begin(self, request: Request, retry_failed: bool) -> Iterator[Attempt]:
        """Nobody watches a nightly, so whatever can be refused is refused before it spends."""
        if not 0 <= self.min_drop <= 1:
            raise InputError(f"min_drop is a share from 0 to 1, such as 0.02, not {self.min_drop}.")
        if request.sources:
            raise InputError("A night must ask the models afresh. Take from out of its spec.")
        with prepare(request, self.folder, retry_failed) as attempt:
            tonight = attempt.metadata
            pinned = [_checked_baseline(self.pinned, tonight)] if self.pinned else []
            _require_a_cap(request)
            if settling := tonight.settling:
                # It takes at least the conversations of its baseline.
                before = pinned or self._good_nights().values()
                taken = [s.conversations for s in before if not incomparable(s.metadata, tonight)]
                look = bisect_left(settling.looks[:-1], taken[-1] if taken else 0)
                settling.reached = max(settling.reached, look)
            yield attempt

    def close(self, failure: str | None = None) -> NightVerdict:
        """Record the night's verdict and redraw the history. `failure`: why it is not verified.

        A night that can't be recorded is an outage.
        """
        outage = failure and NightVerdict(date=self.date, status="outage", message=failure)
        verdict, history = outage or self._compared(), self.folder.parent
        try:
            self._save(verdict)
            write_atomically(history / "history.html", render_history(_nights(history)).encode())
        except OSError as error:
            verdict.status = "outage" if verdict.status == "verified" else verdict.status
            verdict.message += f" The history in {history} was not written: {error.strerror}."
        return verdict

    def _save(self, verdict: NightVerdict) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self.folder / "night.json", verdict.model_dump_json(indent=2).encode())

    def _compared(self) -> NightVerdict:
        trial, good = Trial(self.folder), self._good_nights()
        tonight = trial.summary()
        outages = [_outage(tally) for tally in trial.aggregate.tallies if tally.outage]
        outages += [f"{RETRY} to ask again."] if outages else []
        changes = {path: _differences(summary, tonight) for path, summary in good.items()}
        comparable = (path for path in reversed(changes) if not changes[path])
        verdict = NightVerdict(date=self.date, status="verified", message=NO_BASELINE)
        if last := self.pinned or next(comparable, None):
            found = compare_results([Trial(last), trial], min_drop=self.min_drop)
            if found.unverified:
                raise InputError(f"The baseline {last} is no longer verified. Repair or remove it.")
            verdict.baseline, verdict.regressions = str(last), found.regressions
            verdict.message = " ".join((f"Against {last}:", found.verdict, *found.warnings))
            if found.undecided:
                outages.append(f"{verdict.message} To accept tonight, pin it once as the baseline.")
            if not self.pinned:
                self._check_for_a_slide(verdict, last, trial)
        elif changes:
            changed = ", ".join(changes.popitem()[1])
            verdict.message += f" Nothing was compared: the last good night differs in {changed}."
        if bad_news := [*(drop.describe() for drop in verdict.regressions), *outages]:
            verdict.status = "regressed" if verdict.regressions else "outage"
            verdict.message = " ".join(bad_news)
        return verdict

    def _check_for_a_slide(self, verdict: NightVerdict, last: Path, trial: Trial) -> None:
        """Drops that are each too small to count show against the first night of the chain."""
        first = last.with_name(_verdict(last).first or last.name)
        verdict.first = last.name
        # A first night that is gone, or no longer has a system in common, ends its chain.
        with suppress(InputError):
            drops = compare_results([Trial(first), trial], min_drop=self.min_drop).regressions
            verdict.first = first.name
            if drops and not verdict.regressions:
                verdict.baseline, verdict.regressions = str(first), drops

    def _good_nights(self) -> dict[Path, Summary]:
        history = self.folder.parent
        good = (n for n in _nights(history) if n.status == "verified" and n.date < self.date)
        return {history / night.name: night.summary for night in good if night.summary}


def _require_a_cap(request: Request) -> None:
    spec = request.spec
    models = [model.model for model in spec.models]
    for adapter in (load_adapter(system, request.loader) for system in spec.systems):
        models += adapter.system.inner_models(adapter.options)
    for model in models if spec.max_cost is None else ():
        price = price_of(model, spec.prices)
        if price is None or price.input or price.output:
            raise InputError(f"A nightly that pays for {model} needs a max_cost.")


def _checked_baseline(baseline: Path, tonight: Metadata) -> Summary:
    pinned = Trial(baseline).summary()
    if not pinned.verified:
        raise InputError(f"The baseline {baseline} is not verified. Pin a verified trial.")
    if found := ", ".join(incomparable(pinned.metadata, tonight)):
        raise InputError(f"The baseline {baseline} is not comparable: it differs in {found}.")
    return pinned


def _verdict(folder: Path) -> NightVerdict:
    return NightVerdict.model_validate_json((folder / "night.json").read_bytes())


def _outage(tally: Tally) -> str:
    cause = f" One of the errors: {tally.an_error[:200].rstrip('.')}." if tally.an_error else ""
    return f"{tally.system}: {tally.outage}.{cause}"


def _differences(before: Summary, tonight: Summary) -> list[str]:
    shared = {s.key for s in before.leaderboard} & {s.key for s in tonight.leaderboard}
    found = incomparable(before.metadata, tonight.metadata)
    return found if shared else [*found, "its systems and budgets"]


def _summary(night: Path) -> Summary | None:
    """The saved one, which is quicker. A baseline must not be lost with its report."""
    with suppress(OSError, ValueError):
        return Summary.model_validate_json((night / "report.json").read_bytes())
    with suppress(OSError, ValueError, InputError):
        return Trial(night).summary()
    return None


def _nights(history: Path) -> list[Night]:
    """Oldest first. A night that lost its verdict is left out."""
    nights = []
    for folder in (path.parent for path in history.glob("*/night.json")):
        with suppress(OSError, ValueError):
            said, has_report = _verdict(folder), (folder / "report.html").is_file()
            summary = _summary(folder)
            nights.append(
                Night(folder.name, said.date, said.status, summary, said.message, has_report)
            )
    return sorted(nights, key=lambda night: night.date)
