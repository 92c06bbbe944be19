"""What every call passes first: has the trial been stopped, or has it reached its cost cap?

Both answers are kept in files, so that they hold across the processes of a Dask cluster. So is each
call while it is in flight: one whose file stays was abandoned, and the provider may bill it.
"""

import json
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...core.errors import CallFailed, CapReached, OperatorError, Stopped
from ...core.remedy import RaiseCap
from ...core.rows import CallRow
from ...report.wording import perhaps_billed
from ...scoring.prices import Prices, cost_of_call, most_dollars, price_of
from ..folder.journal import SENT, abandoned, most_dollars_of_each


class Guard:
    """Each process has one, and all those of an attempt at `folder` share the directory `path`.

    `calls`, the `unpriced` among them, and `dollars` are those of this process in this attempt.
    """

    def __init__(self, folder: Path, path: Path, max_cost: float | None, prices: Prices) -> None:
        self.calls, self.unpriced, self.dollars = 0, 0, 0.0
        self.path, self.prices = path, prices
        self._folder, self._sent, self._running = folder, folder / SENT, path / "running"
        self._spent_file = path / "spent" / uuid.uuid4().hex
        self._max_cost = max_cost
        # This process's part of what counts against the cap, in dollars.
        self._billed = self._perhaps_billed = 0.0
        self._uncounted: str | None = None
        self._lock = threading.Lock()

    def start(self, earlier: Iterable[CallRow]) -> None:
        """Called once, by the first process, with the calls that the trial has already paid for."""
        self._spent_file.parent.mkdir(parents=True)
        self._sent.mkdir(parents=True, exist_ok=True)
        if self._max_cost is not None:
            costs = (cost_of_call(call, self.prices) for call in earlier if not call.shared)
            unanswered = most_dollars_of_each(self._folder, self.prices)
            self._count(sum(filter(None, costs)), sum(filter(None, unanswered)))
        self._running.touch()

    def stop(self) -> None:
        self._running.unlink(missing_ok=True)

    @property
    def stopped(self) -> bool:
        return not self._running.exists()

    def check_running(self) -> None:
        if self.stopped:
            raise Stopped("The trial was stopped.")

    def check(self, model: str | None = None) -> None:
        """Raise `Stopped` unless a call to `model`, or else to a system, may be made."""
        self.check_running()
        if self._max_cost is None:
            return
        if self._uncounted:
            raise Stopped(
                f"The cost cap can't be kept: {self._uncounted} has no price or reports no tokens."
            )
        spent, price = sum(self._spent()), price_of(model, self.prices) if model else None
        if spent >= self._max_cost and (spent or (price and price.input + price.output)):
            raise self.cap_reached()

    def cap_reached(self) -> CapReached:
        """With the figures of this moment. They are final once the calls in flight have ended."""
        spent = f"Stopped at the cost cap: ${self._spent()[0]:.4f} spent of ${self._max_cost:g}"
        unanswered = perhaps_billed(abandoned(self._folder, self.prices))
        return CapReached(f"{spent}{unanswered}. ", RaiseCap())

    @property
    def dollars_left(self) -> float:
        return float("inf") if self._max_cost is None else self._max_cost - sum(self._spent())

    @contextmanager
    def sending(self, model: str, prompt_tokens: int, token_cap: int) -> Iterator[None]:
        """Keep a call on record until its reply is journalled, or it is known not to be billed."""
        if self._max_cost == 0:
            # Only now is it known whether a system's call is a paid one.
            self.check(model)
        record = self._sent / f"{self.path.name}-{uuid.uuid4().hex}.json"
        with record.open("wb", buffering=0) as file:
            file.write(json.dumps([model, prompt_tokens, token_cap]).encode())
        try:
            yield
        except BaseException as error:
            is_known = isinstance(error, CallFailed | OperatorError)
            if is_known and not getattr(error, "perhaps_billed", False):
                record.unlink()
            else:
                self._count(0, most_dollars(model, self.prices, prompt_tokens, token_cap) or 0)
            raise
        record.unlink()

    def spend(self, call: CallRow) -> None:
        cost = cost_of_call(call, self.prices)
        with self._lock:
            self.calls, self.dollars = self.calls + 1, self.dollars + (cost or 0)
            self.unpriced += cost is None
        if cost is None and not call.error:
            self._uncounted = call.model
        self._count(cost or 0, 0)

    def _spent(self) -> tuple[float, float]:
        """The dollars that were billed, and the most that the abandoned calls may add."""
        try:
            parts = [file.read_bytes().split() for file in self._spent_file.parent.iterdir()]
        except FileNotFoundError:
            raise Stopped("The trial was stopped.") from None
        return sum(float(p[0]) for p in parts if p), sum(float(p[1]) for p in parts if p)

    def _count(self, billed: float, perhaps: float) -> None:
        if self._max_cost is None:
            return
        # The directory is gone if the attempt has ended.
        with self._lock, suppress(FileNotFoundError):
            self._billed += billed
            self._perhaps_billed += perhaps
            # Overwritten in place at a fixed width, so that a reader never finds it empty.
            with self._spent_file.open("r+b" if self._spent_file.exists() else "wb") as file:
                file.write(b"%024.12f %024.12f" % (self._billed, self._perhaps_billed))
