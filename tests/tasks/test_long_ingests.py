import time
from pathlib import Path

import pytest

from memtrial import OperatorError
from memtrial.trial.commands.clean import clean
from tests.commands import finish, start, until
from tests.running import adapter, dataset, errors, notebook, resume, rows, spec_file, work
from tests.servers.memory import rate_limit
from tests.servers.zep import ZepServer

BRIEF = {"settle_timeout": 0.15}


def queueing(polls, reports=True):
    """A system whose backlog is one job shorter at each poll, unless it is `stalled`."""

    class Queueing(notebook()):
        left, stalled, stops = polls, False, False

        def settled(self):
            if self.stops:
                raise OperatorError("the machine was switched off")
            Queueing.left = max(self.left - (not self.stalled), 0)
            self.store.backlog = self.left if reports else None
            return not self.left

    dataset(1)
    return Queueing


@pytest.mark.parametrize(("reports", "outcome"), [(True, None), (False, "timeout")])
def test_the_deadline_moves_only_while_a_backlog_shrinks(reports, outcome):
    work(systems=[adapter(queueing(7, reports))], patience=BRIEF)
    assert errors() == {outcome: 3}


@pytest.mark.parametrize("reports", [True, False])
def test_a_resume_goes_on_waiting_for_a_store_that_was_written(reports):
    system = queueing(3, reports)
    system.stops = True
    with pytest.raises(OperatorError):
        work(systems=[adapter(system)])
    system.stops = False
    summary = resume(source="spec.yaml").summary()
    assert summary.verified and errors() == {None: 3}
    assert len(system.filled()) == 1 and not system.stores
    assert summary.latency[0].ingest_seconds is None


def test_a_store_that_stalled_is_kept_for_a_retry_or_for_clean():
    system = queueing(3)
    system.stalled, name = True, adapter(system)
    for folder in ("t", "other"):
        warnings = work(folder, systems=[name], patience=BRIEF).summary().warnings
        assert errors(folder) == {"timeout": 3} and "go on waiting" in " ".join(warnings)
    assert [failure for _, failure in clean(Path("other"), [name])] == [None]
    resume(source="spec.yaml", retry_failed=True)
    assert errors() == {"timeout": 3}
    system.stalled = False
    resume(source="spec.yaml", retry_failed=True, patience={})
    assert errors() == {None: 3} and len(system.filled()) == 2 and not system.stores


def test_a_new_instance_that_forgot_its_last_writes_is_not_believed():
    class Buffering(notebook()):
        stops = True

        def add(self, session):
            """It holds the latest chat session back until it is asked to settle."""
            if held := getattr(self, "held", None):
                super().add(held)
            self.held = session

        def settled(self):
            if self.stops:
                raise OperatorError("the machine was switched off")
            self.add(None)
            return True

    with pytest.raises(OperatorError):
        work(systems=[adapter(Buffering)], dataset=dataset(1))
    Buffering.stops = False
    resume(source="spec.yaml")
    assert len(Buffering.filled()) == 2
    assert all("part 2" in row["context"] for row in rows())


@pytest.mark.slow
def test_zep_is_ingested_once_across_a_kill_under_its_rate_limit(prefect_server, monkeypatch):
    with ZepServer() as zep:
        zep.export(monkeypatch)
        zep.fault, zep.speed = rate_limit(200), 0
        entry = {"name": "zep", "options": {"grace_seconds": 0}}
        patience = {"attempts": 5, "settle_timeout": 60}
        spec = spec_file(systems=[entry], dataset=dataset(1, 110), questions=3, patience=patience)
        process = start("run", spec, "-o", "t")
        until(lambda: any("/tasks/" in request.path for request in zep.requests))
        process.kill()
        finish(process)
        written = len(zep.sent("/episodes", "POST"))
        zep.speed, began = 10, time.monotonic()
        spec = spec_file(systems=[entry], questions=3, patience=patience | {"settle_timeout": 1})
        assert resume(source=spec).summary().verified and errors() == {None: 3}
        assert time.monotonic() - began > 1, "the wait must outlast the deadline"
        assert len(zep.tasks) == 220 < written == len(zep.sent("/episodes", "POST"))
        assert len(zep.sent("/graphs", "POST")) == 1 and not zep.stores
