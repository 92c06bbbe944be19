import threading
from pathlib import Path

import httpx
import pytest

from memtrial import About, Memory, OperatorError, System
from tests.commands import finish, start
from tests.running import PRICES, adapter, dataset, errors, resume, rows, work

pytestmark = pytest.mark.slow


def plain_list():
    class PlainList(System):
        in_memory, made, closed = True, [], []

        def __init__(self, store):
            super().__init__(store)
            self.held = []
            self.made.append(store.name)

        def add(self, session):
            self.held += (Memory(turn.text, (turn.id,), session.date) for turn in session.turns)

        def search(self, query):
            return self.held

        def drop(self):
            self.held.clear()

        def close(self):
            self.closed.append(self.store.name)

    return PlainList


def recall(folder="t"):
    return {row["evidence_recall"] for row in rows(folder, unanswerable=False)}


def test_one_instance_is_filled_searched_at_every_budget_and_closed():
    system = plain_list()
    work(systems=[adapter(system)], budgets=[512, 1024], keep_stores=True)
    assert recall() == {1} and len(system.made) == 2 and system.closed == system.made


def test_a_resume_fills_again_what_was_lost_with_the_process():
    class Stopping(plain_list()):
        stops = True

        def search(self, query):
            if self.stops and query.text.endswith("?"):
                raise OperatorError("the machine was switched off")
            return self.held

    with pytest.raises(OperatorError):
        work(systems=[adapter(Stopping)])
    Stopping.stops = False
    assert resume(source="spec.yaml").summary().verified and recall() == {1}


def test_a_search_that_times_out_does_not_empty_the_store():
    release = threading.Event()

    class Hanging(plain_list()):
        hung = False

        def search(self, query):
            if query.text.endswith("?") and not self.hung:
                self.hung = True
                release.wait()
            return self.held

    work(systems=[adapter(Hanging)], patience={"search_timeout": 0.2})
    release.set()
    assert errors() == {None: 6} and recall() == {1}


@pytest.mark.parametrize("when", ["add", "search"])
@pytest.mark.parametrize(("says", "note"), [(None, None), (False, "not metered")])
def test_calls_through_the_meter_count_without_a_flag(model_server, when, says, note):
    class Thinking(plain_list()):
        def open(self):
            self.url = self.store.meter.route("openai:inner")

        def think(self, method):
            body = {"model": "inner", "messages": [{"role": "user", "content": "Hello."}]}
            if method == when:
                httpx.post(f"{self.url}/chat/completions", json=body).raise_for_status()

        def add(self, session):
            self.think("add")
            super().add(session)

        def search(self, query):
            if query.text.endswith("?"):
                self.think("search")
            return self.held

        def about(self):
            return About(metered=says)

    [cost] = work(systems=[adapter(Thinking)], prices=PRICES).summary().cost
    assert (cost.ingest.note, cost.retrieve.note, model_server.count) == (note, note, 6)
    if not note:
        assert (cost.ingest.calls, cost.retrieve.calls) == ((6, 0) if when == "add" else (0, 6))


def test_a_store_in_memory_is_searched_by_the_dask_worker_that_filled_it(prefect_server):
    Path("mine.py").write_text(
        "import memtrial\n"
        "class Mine(memtrial.System):\n"
        "    in_memory = True\n"
        "    def open(self): self.held = []\n"
        "    def add(self, s): self.held += [memtrial.Memory(t.text) for t in s.turns]\n"
        "    def search(self, query): return self.held\n"
        "    def drop(self): pass\n"
    )
    command = ("run", "-s", "mine.py:Mine", "--dataset", dataset(8, 30), "--dask", "local")
    finish(start(*command, "-o", "t")).ok()
    assert recall() == {1}
