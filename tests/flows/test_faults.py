"""Whole trials under a seeded mix of faults and kills end with the scores of a clean run."""

import random
from collections import Counter

import pytest

from tests.commands import finish, start, until
from tests.running import MODELS, dataset, paid, results, rows, spec_file, work
from tests.servers import memory
from tests.servers.models import Fault, default_reply

pytestmark = pytest.mark.slow
SEED = 1
CONCURRENCY = 4
MODEL_FAULTS = (
    *(Fault.retry_after(0.01), Fault.status(500), Fault.hang()),
    *(Fault.drop(), Fault.malformed(), Fault.error_in_200()),
)
MEMORY_FAULTS = (
    *(memory.Fault(429, retry_after=0.01), memory.Fault(500), memory.HANG),
    *(memory.DROP, memory.Fault(503, applied=True)),
)


def sometimes(faults, share):
    """The same request meets the same faults in the same order, whichever thread sends it."""
    tries = Counter()

    def fault(what):
        tries[what] += 1
        dice = random.Random(f"{SEED} {what} {tries[what]}")
        return dice.choice(faults) if dice.random() < share else None

    return fault


def place(row):
    return row["system"], row["budget"], row["run"], row["question_id"]


def test_faults_and_kills_change_no_score(memtrial, model_server, monkeypatch):
    settled = {"path": "/stores/{store}/status", "field": "ready"}
    spec = MODELS | {
        "dataset": dataset(2, 6),
        "systems": [{"name": "rest", "options": {"settled": settled}}, "bm25"],
        "budgets": [20, 200],
        "concurrency": CONCURRENCY,
    }
    with memory.RestServer(lag=2) as rest:
        rest.export(monkeypatch)
        work("clean", **spec)
        clean = {place(row): row["score"] for row in rows("clean")}
        calls = paid(model_server).total()

        billed = []
        model_server.reply = lambda call: billed.append(call) or default_reply(call)
        of_models = sometimes(MODEL_FAULTS, 0.3)
        of_adds = sometimes(MEMORY_FAULTS, 0.1)
        # A reply to a write is not read, so only a search can be malformed.
        of_searches = sometimes((*MEMORY_FAULTS, memory.MALFORMED), 0.35)
        model_server.fault = lambda call: of_models(call.prompt)
        rest.fault = lambda request: (of_searches if "search" in request.path else of_adds)(
            f"{request.method} {request.json}"
        )
        patience = {"attempts": 1, "model_timeout": 1, "search_timeout": 1, "add_timeout": 1}
        command = ("run", spec_file(patience=patience, **spec), "-o", "t")

        def check_no_failure_became_a_score():
            for row in rows():
                allowed = (0, None) if row["error_type"] else (clean[place(row)], None)
                assert row["score"] in allowed, row

        process, moment = start(*command), random.Random(SEED).randrange(10, calls // 2)
        until(lambda: model_server.count >= moment or process.poll() is not None)
        process.kill()
        finish(process)
        check_no_failure_became_a_score()
        assert memtrial(*command).status in (0, 1)
        check_no_failure_became_a_score()
        model_server.fault = rest.fault = lambda _: None
        spec_file(**spec)
        memtrial(*command, "--retry-failed").ok()
        assert not rest.stores

    assert Counter(map(place, rows())) == Counter(clean.keys())
    assert [row | {"retried": False} for row in results()] == results("clean")
    assert calls <= len(billed) <= calls + CONCURRENCY < model_server.count
