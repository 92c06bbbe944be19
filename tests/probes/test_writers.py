"""Several clients of one store: what is lost, what is refused, and what can't be proved."""

from pathlib import Path

import pytest

from memtrial import InputError, open_trial
from memtrial.core.errors import OperatorError
from tests.probes.trials import PORTS, failed, probed
from tests.servers.memory import Fault

STORES = """
import json, threading
from memtrial import CallFailed, Memory, System

class Appends(System):
    '''Finds only what holds the whole query, and cites nothing.'''
    def read(self):
        path = self.store.path / "facts"
        return path.read_text().splitlines() if path.exists() else []
    def add(self, session):
        with (self.store.path / "facts").open("a") as file:
            file.write(session.turns[0].text + "\\n")
    def search(self, query):
        return [Memory(text) for text in self.read() if query.text in text]
    def drop(self):
        pass

class Overwrites(Appends):
    '''Each instance saves its own copy, so the last to close wins.'''
    def __init__(self, store):
        super().__init__(store)
        self.held, self.changed = self.read(), False
    def add(self, session):
        self.held.append(session.turns[0].text)
        self.changed = True
    def close(self):
        if self.changed:
            (self.store.path / "facts").write_text("\\n".join(self.held))

class Locks(Appends):
    owns = False
    def add(self, session):
        try:
            self.owns = self.owns or not (self.store.path / "lock").mkdir()
        except FileExistsError:
            raise CallFailed("another client has the store") from None
        super().add(session)
    def close(self):
        if self.owns:
            (self.store.path / "lock").rmdir()

class Meets(Appends):
    '''A write after the first ends only once all four clients are in one.'''
    barrier = threading.Barrier(4, timeout=20)
    def add(self, session):
        if self.read():
            self.barrier.wait()
        super().add(session)

class Newest(Appends):
    def search(self, query):
        return map(Memory, self.read()[-5:])

class Alphabetical(Appends):
    def search(self, query):
        return map(Memory, sorted(self.read())[:20])

class Picky(Overwrites):
    def add(self, session):
        if "Fulmar" not in session.turns[0].text:
            super().add(session)

class InMemory(Overwrites):
    in_memory = True
    def search(self, query):
        return [Memory(text) for text in self.held if query.text in text]
"""


def written(name, writers=2):
    Path("stores.py").write_text(STORES)
    summary = probed(system=f"stores.py:{name}", writers=writers)
    [result] = summary.probes
    return summary, result.writes


def test_a_baseline_keeps_every_write():
    summary = probed(system="window", writers=3)
    assert summary.verified
    assert summary.verdict == (
        "With 3 clients, window lost 0 of the 100 writes that it acknowledged, and refused 0."
    )


def test_the_clients_really_write_at_once():
    summary, counts = written("Meets", writers=4)
    assert summary.verified and (counts.clients, counts.acknowledged) == (4, 100)


def test_writes_that_one_client_overwrites_are_lost():
    summary, counts = written("Overwrites")
    assert (counts.acknowledged, counts.lost, counts.unproved, counts.refused) == (100, 50, 0, 0)
    assert failed(summary) == ["lost_writes"] and summary.systems[0].verdict == "lost"
    losers = open_trial("trial").sql("select distinct client from rows where verdict = 'lost'")
    assert losers.num_rows == 1


def test_a_refused_write_is_not_lost():
    summary, counts = written("Locks")
    assert (counts.acknowledged, counts.lost, counts.refused) == (50, 0, 50)
    assert summary.verified and counts.refusal == "another client has the store"


@pytest.mark.parametrize("name", ["Newest", "Alphabetical"])
def test_a_weak_ranking_proves_no_loss(name):
    summary, counts = written(name)
    assert counts.lost == 0 and counts.unproved >= 80 and failed(summary) == ["errors"]


def test_a_fact_that_one_client_would_lose_too_is_not_counted_as_lost():
    _, counts = written("Picky")
    rows = open_trial("trial").rows().to_pylist()
    assert {row["verdict"] for row in rows if "Fulmar" in row["question"]} == {"error"}
    assert 30 < counts.lost < 50


def test_a_store_in_memory_has_one_client():
    summary, counts = written("InMemory")
    assert summary.verified and counts.clients == 1


def test_a_service_that_refuses_our_key_meanwhile_stops_the_probe(faulty):
    faulty.fault = lambda request: Fault(401) if len(faulty.requests) > 10 else None
    with pytest.raises(OperatorError):
        probed(writers=2)
    faulty.fault = lambda request: None
    assert probed().probes[0].writes.acknowledged == 100 and not faulty.stores


def test_it_runs_beside_named_probes_and_a_folder_keeps_its_number():
    summary = probed(PORTS, system="bm25", writers=2)
    assert [each.probe for each in summary.probes] == ["writers", "ports"]
    with pytest.raises(InputError, match="probes"):
        probed(PORTS, system="bm25", writers=3)
    with pytest.raises(InputError, match="also at the command line"):
        probed(PORTS | {"name": "writers"}, writers=2)


@pytest.mark.parametrize("writers", [1, 21])
def test_a_number_of_writers_out_of_range_is_refused(writers):
    with pytest.raises(InputError, match="--writers must be from 2 to 20"):
        probed(writers=writers)
