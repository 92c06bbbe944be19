"""Whose fault a failure is decides what it does to a score."""

from collections import Counter
from pathlib import Path

import pytest

from memtrial import OperatorError, open_trial
from memtrial.core.retry import Breaker
from memtrial.tasks.ingest import ingest
from memtrial.tasks.retrieve import retrieve
from memtrial.tasks.steps import run_inline
from memtrial.trial.commands.rescore import prepare_rescore
from memtrial.trial.setup.prepare import prepare
from memtrial.trial.setup.request import read_request
from tests.commands import free_port
from tests.running import (
    MODELS,
    adapter,
    dataset,
    errors,
    failed_gates,
    notebook,
    paid,
    resume,
    rows,
    spec_file,
    work,
)
from tests.servers import memory
from tests.servers.models import Fault, default_reply


@pytest.mark.parametrize("outage", ["500", "dead port", "capped", "CORRECT or INCORRECT"])
def test_a_judge_outage_leaves_nulls_and_rescore_asks_only_the_judge(
    model_server, monkeypatch, outage
):
    with monkeypatch.context() as broken:
        if outage == "dead port":
            broken.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{free_port()}")
        fault = {"500": Fault.status(500), "capped": Fault.capped()}.get(outage)
        broken.setattr(model_server, "fault", lambda c: fault if c.model == "judge" else None)
        broken.setattr(
            model_server, "reply", lambda c: outage if c.model == "judge" else default_reply(c)
        )
        trial = work(reader="openai:reader", judge="anthropic:judge")
    assert {(row["score"], row["metric"]) for row in rows()} == {(None, "judge_failed")}
    assert "judge" in failed_gates(trial) and not trial.summary().leaderboard
    paid(model_server)
    with prepare_rescore(Path("t"), {}) as attempt:
        run_inline(attempt)
    assert open_trial("t").summary().verified and paid(model_server) == {"judge": 6}


@pytest.mark.parametrize("fault", [Fault.status(503), Fault.capped(), Fault.malformed()])
def test_a_reader_outage_fails_its_gate_and_resuming_asks_again(model_server, fault):
    model_server.fault = lambda call: fault if "c1's cat" in call.prompt else None
    assert failed_gates(work(**MODELS)) == {"reader"}
    assert [(row["question_id"], row["score"]) for row in rows(error_type="answer_failed")] == [
        ("c1-trap", 0)
    ]
    model_server.fault = lambda call: None
    paid(model_server)
    assert resume().summary().verified and paid(model_server) == {"reader": 1, "judge": 1}


@pytest.mark.parametrize(
    ("role", "fault"),
    [
        ("reader", Fault.status(401)),
        ("judge", Fault.unknown_model()),
        ("reader", Fault.empty_account()),
    ],
)
def test_the_operators_mistake_stops_the_trial_and_writes_no_zeros(model_server, role, fault):
    model_server.fault = lambda c: fault if c.model == role and "c2's cat" in c.prompt else None
    with pytest.raises(OperatorError, match=role):
        work(**MODELS)
    assert errors() == {None: 6}
    assert {row["score"] for row in rows(conversation_id="c2")} == {None}
    model_server.fault = lambda call: None
    assert resume().summary().verified
    replied = [call.prompt for call in model_server.calls if call.status == 200]
    assert len(replied) == len(set(replied)) == 12


@pytest.mark.parametrize("route", ["documents", "search"])
def test_a_systems_refused_key_writes_no_zeros(monkeypatch, route):
    with memory.RestServer() as server:
        server.export(monkeypatch).fault = memory.first(1, memory.Fault(401), route)
        with pytest.raises(OperatorError, match="rest refused the key"):
            work(systems=["rest"])
        assert {row["score"] for row in rows()} == {None}
        resume()
        assert errors() == {None: 6} and not server.stores


def test_an_overflow_is_the_systems_failure_and_not_the_readers(model_server):
    model_server.fault = lambda call: Fault.overflow() if "lovely" in call.prompt else None
    trial = work(systems=["full", "none"], **MODELS)
    assert trial.summary().verified
    assert {(row["score"], row["metric"], row["error_type"]) for row in rows(system="full")} == {
        (0, "system_failed", "system_error")
    }
    paid(model_server)
    resume()
    assert not paid(model_server)


@pytest.mark.parametrize("method", ["add", "search"])
def test_a_dead_system_is_given_up_and_keeps_every_row(method):
    tries = []

    def dead(self, _):
        tries.append(self.store.name)
        raise RuntimeError("refused")

    system = type("Dead", (notebook(),), {method: dead})
    trial = work(dataset=dataset(12, 1), systems=[adapter(system)])
    # Five conversations are tried. An ingest's second try has a new store, and the fifth has none.
    assert len(set(tries)) == (9 if method == "add" else 5) and len(system.filled()) <= 5
    assert [(row["score"], row["metric"]) for row in rows()] == [(0, "system_failed")] * 12
    assert "given up: RuntimeError: refused" in rows()[-1]["error_message"]
    assert trial.summary().verified


@pytest.mark.parametrize("method", ["add", "search"])
def test_a_system_that_hangs_is_given_up_at_its_third_conversation(monkeypatch, method):
    tries = Counter()

    def hang(self, given):
        tries[self.store.name] += method == "add" or given.text.endswith("?")
        raise TimeoutError

    monkeypatch.setattr(Breaker, "SECONDS_OF_FAILURE", 0)
    work(dataset=dataset(5), systems=[adapter(type("Stuck", (notebook(),), {method: hang}))])
    # By store. The first two conversations get their task's second try.
    assert list(tries.values()) == ([1] * 5 if method == "add" else [6, 6, 1])
    assert errors()["timeout"] and None not in errors()


@pytest.mark.parametrize("method", ["add", "search"])
def test_one_poisonous_conversation_costs_the_others_nothing(method):
    base, poison = notebook(), ["c1", "c2"]

    def picky(self, given):
        if any(name in repr(given) for name in poison):
            raise ConnectionError("500")
        return getattr(base, method)(self, given)

    spec = {"systems": [adapter(type("Picky", (base,), {method: picky}))], "runs": 6}
    work(dataset=dataset(3, 1), **spec)
    assert errors(conversation_id="c3") == {None: 6}
    # Retrying puts the failures of every run side by side.
    poison.pop()
    work(retry_failed=True, **spec)
    assert errors(conversation_id="c2") == {None: 6} and None not in errors(conversation_id="c1")


@pytest.mark.parametrize("stopped", [False, True])
def test_a_search_that_failed_once_gets_its_second_try_even_after_a_stop(stopped):
    class Flaky(notebook()):
        down = True

        def search(self, query):
            if self.down and "cat" in query.text:
                raise ConnectionError("refused")
            return super().search(query)

    spec = spec_file(dataset=dataset(1), systems=[adapter(Flaky)])
    with prepare(read_request(spec, {}), Path("t")) as attempt:
        unit = next(attempt.checklist.units())
        ingest(attempt, unit, False)
        assert retrieve(attempt, unit, False).retry
        Flaky.down = False
        if not stopped:
            assert not retrieve(attempt, unit, True).failure
    resume(source=spec)
    assert {(row["error_type"], row["retried"]) for row in rows()} == {(None, False)}
    assert len(Flaky.filled()) == 1 and len(Flaky.asked()) == (5 if stopped else 3)
