"""The conformance test passes sound adapters and names what is wrong with the others."""

import re
import sys
import tomllib
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

import memtrial
from memtrial import Memory, System, check_conformance
from memtrial.core.context import render
from memtrial.core.spec import Patience
from tests.running import load_system
from tests.servers.memory import keyword_search

QUICK = Patience(attempts=1, first_wait=0.01, settle_timeout=0.05)
GUIDE = Path(memtrial.__file__).parent / "docs" / "guides" / "adapters.md"
STORES = {}


@pytest.fixture(autouse=True)
def no_stores():
    STORES.clear()


def ranked(query, memories):
    return keyword_search(query.text, memories, None, render)


class Sound(System):
    def add(self, session):
        held = STORES.setdefault(self.store.name, [])
        held += [Memory(t.text, (t.id,), session.date, t.speaker) for t in self.kept(session)]

    def kept(self, session):
        return session.turns

    def search(self, query):
        return ranked(query, STORES.get(self.store.name, []))

    def drop(self):
        STORES.pop(self.store.name, None)


class LoadsOnce(Sound):
    def __init__(self, store):
        super().__init__(store)
        self.held = list(STORES.get(store.name, []))

    def search(self, query):
        return ranked(query, self.held)

    def drop(self):
        del self.held
        super().drop()


class Asynchronous(Sound):
    async def search(self, query):
        return super().search(query)


class KeepsOnSelf(Sound):
    held = ()

    def add(self, session):
        self.held += tuple(Memory(turn.text) for turn in session.turns)

    def search(self, query):
        return self.held


class ConnectsInOpen(Sound):
    def open(self):
        self.connection = STORES

    def search(self, query):
        return self.connection.get(self.store.name, [])


class InMemory(KeepsOnSelf):
    in_memory = True

    def drop(self):
        pass


class HearsOnlyTheUser(Sound):
    def kept(self, session):
        return [turn for turn in session.turns if turn.role == "user"]


class AUserPerStore(HearsOnlyTheUser):
    stores = "per-speaker"


class EveryoneIsTheUser(HearsOnlyTheUser):
    roles, unit = "all-user", "turn"

    def add(self, session):
        assert len(session.turns) == 1
        super().add(session)


class HearsOnlyTheSecond(HearsOnlyTheUser):
    roles = "second-is-user"


class MergesSpeakers(Sound):
    def kept(self, session):
        return [replace(turn, speaker=session.turns[0].speaker) for turn in session.turns]


class Nameless(Sound):
    def search(self, query):
        return [replace(memory, speaker=None) for memory in super().search(query)]


class Undated(Sound):
    def search(self, query):
        return [replace(memory, date=None) for memory in super().search(query)]


class OneDateForAll(Sound):
    def search(self, query):
        return [replace(memory, date=datetime(2021, 3, 9)) for memory in super().search(query)]


class Unranked(Sound):
    def search(self, query):
        return STORES.get(self.store.name, [])


class TopTen(Sound):
    def search(self, query):
        return super().search(query)[:10]


class KeepsLittle(Sound):
    def kept(self, session):
        return [turn for turn in session.turns if re.search(r" [A-Z][a-z]{7}\.$", turn.text)]

    def memories(self):
        return STORES.get(self.store.name, [])


class Forgetful(Sound):
    def search(self, query):
        return STORES.get(self.store.name, [])[-2:]


class Echoes(Sound):
    def search(self, query):
        return [Memory(query.text)]


class Leaky(Sound):
    def search(self, query):
        return [memory for held in STORES.values() for memory in held]


class DatesToday(Sound):
    def search(self, query):
        return [replace(memory, date=datetime.now()) for memory in super().search(query)]


class NeedsABudget(Sound):
    def search(self, query):
        return super().search(query)[: query.budget // 8]


class OddHandle(Sound):
    def open(self):
        return {"client": object()}


class FalselyVerbatim(Sound):
    verbatim = True

    def search(self, query):
        return [Memory(memory.text.upper()) for memory in super().search(query)]


class ListsTooLittle(Sound):
    def memories(self):
        return []


class DropsEverything(Sound):
    def drop(self):
        STORES.clear()


class DropsOnlyOnce(Sound):
    def drop(self):
        del STORES[self.store.name]


class NeverDrops(Sound):
    def drop(self):
        pass


class NeverSettles(Sound):
    def settled(self):
        return False


class Answers(Sound):
    search, verbatim, stores = System.search, True, "per-speaker"

    def answer(self, query):
        assert query.budget is None
        [best] = ranked(query, self.notes())[:1] or [Memory("Who knows?")]
        return self.when(best) if "month" in query.text else best.text.split()[-1]

    def notes(self):
        return STORES.get(self.store.name, [])

    def when(self, memory):
        return f"{memory.date:%B %Y}"


class AnswersFromSelf(Answers):
    held = ()

    def add(self, session):
        self.held += tuple(Memory(t.text, (), session.date, t.speaker) for t in session.turns)

    def notes(self):
        return self.held


class AnswersInMemory(AnswersFromSelf):
    in_memory = True


class AnswersToday(Answers):
    def when(self, memory):
        return f"{datetime.now():%B %Y}"


class AnswersNoDate(Answers):
    def when(self, memory):
        return "I cannot say."


class AnswersForTheUser(Answers, HearsOnlyTheUser):
    pass


BASELINES = ["closed-book", "window", "full", "oracle"]


@pytest.mark.parametrize("system", [Asynchronous, AnswersInMemory, *BASELINES])
def test_sound_systems_pass(system):
    assert check_conformance(system)[-1].name == "drop"
    assert not STORES


@pytest.mark.parametrize(
    ("system", "finding"),
    [
        (KeepsOnSelf, "declare in_memory = True"),
        (AnswersFromSelf, "declare in_memory = True"),
        (AnswersToday, "PARTIAL dates"),
        (AnswersForTheUser, "FAIL speakers: nothing that the second speaker said is found"),
        (ConnectsInOpen, "). Nothing kept on self reaches a new instance"),
        (HearsOnlyTheUser, "FAIL speakers: nothing that the second speaker said is found"),
        (HearsOnlyTheSecond, "FAIL speakers: nothing that the first speaker said is found"),
        (MergesSpeakers, "PARTIAL speakers: what Piet said comes back as Nadia's"),
        (Echoes, "FAIL recall: 0 of 3"),
        (Forgetful, "PARTIAL recall: 1 of 3"),
        (NeedsABudget, "FAIL recall: TypeError"),
        (Leaky, "FAIL isolation"),
        (DatesToday, "PARTIAL dates"),
        (OddHandle, "FAIL write: open() must return"),
        (NeverSettles, "FAIL write: not settled"),
        (FalselyVerbatim, "PARTIAL abilities"),
        (ListsTooLittle, "PARTIAL abilities"),
        (DropsEverything, "FAIL drop: dropping one store emptied another"),
        (DropsOnlyOnce, "FAIL drop: KeyError"),
        (NeverDrops, "PARTIAL drop"),
    ],
)
def test_a_broken_adapter_is_told_what_is_wrong_and_its_stores_are_dropped(system, finding):
    with pytest.raises(AssertionError, match=re.escape(finding)):
        check_conformance(system, patience=QUICK)
    assert not STORES or system is NeverDrops


def warnings_of(system):
    return [finding.detail for finding in check_conformance(system) if finding.name == "warning"]


@pytest.mark.parametrize(
    "system", [LoadsOnce, Answers, AUserPerStore, EveryoneIsTheUser, KeepsLittle, "bm25"]
)
def test_a_system_without_a_handicap_gets_no_warning(system):
    assert warnings_of(system) == [] and not STORES


@pytest.mark.parametrize(
    ("system", "warning"),
    [
        (Nameless, "do not name their speaker"),
        (Undated, "6 of 6 facts came back without their date"),
        (AnswersNoDate, "it answered 'I cannot say.'"),
        (OneDateForAll, "a fact from 2021-06-17 came back dated 2021-03-09"),
        (Unranked, "only 2 of 4 facts reach the reader within 512 tokens"),
        (TopTen, "of 512 tokens. Pass Query.limit"),
    ],
)
def test_a_handicap_is_a_warning_and_raises_nothing(system, warning):
    [given] = warnings_of(system)
    assert warning in given


def test_an_in_memory_system_is_searched_on_the_instance_that_was_filled():
    findings = {finding.name: finding.detail for finding in check_conformance(InMemory)}
    assert "3 of 3 facts of Nadia's found by the instance that was filled" in findings["recall"]


def test_a_check_makes_five_instances():
    made = []

    class Counting(Sound):
        def __init__(self, store):
            super().__init__(store)
            made.append(store.name)

    check_conformance(Counting)
    assert len(made) == 5, "one for each store, and new ones after the write and after the drop"


def test_stores_are_dropped_after_an_interrupt(monkeypatch):
    def interrupt(self, query):
        raise KeyboardInterrupt

    monkeypatch.setattr("memtrial.adapters.memory.driver.Driver.search", interrupt)
    with pytest.raises(KeyboardInterrupt):
        check_conformance(Sound)
    assert not STORES


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)


def test_the_manuals_adapter_passes_the_manuals_test(tmp_path, monkeypatch):
    adapter, test = blocks("python")
    assert len(adapter.splitlines()) <= 45
    (tmp_path / "notebook.py").write_text(adapter)
    monkeypatch.syspath_prepend(tmp_path)
    exec(test, defined := {})
    defined["test_notebook_keeps_the_contract"]()
    check_conformance(f"{tmp_path}/notebook.py:Notebook", {"stemming": False})
    del sys.modules["notebook"]


def test_the_manuals_entry_point_registers_a_system(tmp_path, monkeypatch):
    [(group, points)] = tomllib.loads(blocks("toml")[0])["project"]["entry-points"].items()
    [(name, target)] = points.items()
    (tmp_path / "notebook.py").write_text(blocks("python")[0])
    (installed := tmp_path / "notebook-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: notebook\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert load_system(name).__name__ == "Notebook"
    del sys.modules["notebook"]
