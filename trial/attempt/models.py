"""The one pool of reader and judge calls that an attempt has in each process."""

import threading
from collections.abc import Callable
from contextlib import suppress

from ...adapters.models.pool import ModelPool
from ...core.errors import OperatorError
from ...core.spec import ModelSpec, Patience


class Models:
    """The pool is made on first use, when this process's `share` of the concurrency is known."""

    def __init__(self, share: Callable[[], int], patience: Patience) -> None:
        self._share, self._patience = share, patience
        self._pool: ModelPool | None = None
        self._lock = threading.Lock()

    @property
    def pool(self) -> ModelPool:
        with self._lock:
            self._pool = self._pool or ModelPool(max(1, self._share()), self._patience)
            return self._pool

    def load(self, model: ModelSpec) -> None:
        """Import its SDK ahead of the first call. A finished trial has no need of its key."""
        with suppress(OperatorError):
            self.pool.prepare(model)

    def close(self) -> None:
        """Abandon the calls in flight."""
        if self._pool:
            self._pool.close()
