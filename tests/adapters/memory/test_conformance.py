"""The conformance test passes sound adapters and names what is wrong with the others."""

import re
import sys
import tomllib
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest
import yaml

import memtrial
from memtrial import Memory, System, check_conformance
from memtrial.adapters.memory.registry import load_system
from memtrial.core.spec import Patience

QUICK = Patience(attempts=1, first_wait=0.01, settle_timeout=0.05)
MANUAL = (Path(memtrial.__file__).parent / "docs" / "adapters.md").read_text(encoding="utf-8")
STORES = {}


@pytest.fixture(autouse=True)
def no_stores():
    STORES.clear()


class Sound(System):
    def add(self, session):
        held = STORES.setdefault(self.store.name, [])
        held += [Memory(turn.text, (turn.id,), session.date) for turn in session.turns]

    def search(self, query):
        return STORES.get(self.store.name, [])

    def drop(self):
        STORES.pop(self.store.name, None)


class Asynchronous(Sound):
    async def search(self, query):
        return super().search(query)


class KeepsOnSelf(Sound):
    held = ()

    def add(self, session):
        self.held += tuple(Memory(turn.text) for turn in session.turns)

    def search(self, query):
        return self.held


class Forgetful(Sound):
    def search(self, query):
        return super().search(query)[-2:]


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


@pytest.mark.parametrize(
    "system", [Sound, Asynchronous, "none", "window", "bm25", "bm25-context", "full", "oracle"]
)
def test_sound_systems_pass(system):
    assert check_conformance(system)[-1].name == "drop"
    assert not STORES


@pytest.mark.parametrize(
    ("system", "finding"),
    [
        (KeepsOnSelf, "FAIL recall: 0 of 3"),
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


def test_stores_are_dropped_after_an_interrupt(monkeypatch):
    def interrupt(self, query):
        raise KeyboardInterrupt

    monkeypatch.setattr("memtrial.adapters.memory.driver.Driver.search", interrupt)
    with pytest.raises(KeyboardInterrupt):
        check_conformance(Sound)
    assert not STORES


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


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


def test_the_manuals_specs_are_valid():
    entries = [entry for block in blocks("yaml") for entry in yaml.safe_load(block)["systems"]]
    [mapped] = [entry for entry in entries if entry["name"] == "rest"]
    assert load_system("rest").Options.parse(mapped["options"], "the manual").settled
