"""A user's own adapter file, well and badly written."""

import asyncio
import errno
import threading
import time
from collections import deque
from pathlib import Path

import numpy as np
import pytest

from memtrial import InputError, Memory
from memtrial.core.errors import Stopped
from tests.running import adapter, dataset, errors, notebook, resume, rows, work

pytestmark = pytest.mark.slow

FOUND = [Memory("first"), Memory("  "), Memory("second")]
SOURCE = """
from pathlib import Path
from memtrial import Memory, System

Path("loaded").touch()

class Mine(System):
    def add(self, session): pass
    def search(self, query): return [Memory("mine")]
    def drop(self): pass
"""


def searching(search):
    return adapter(type("Mine", (notebook(),), {"search": search}))


async def coroutine(self, query):
    await asyncio.sleep(0)
    return FOUND


def generator(self, query):
    yield from FOUND


async def async_generator(self, query):
    for memory in FOUND:
        yield memory


@pytest.mark.parametrize("search", [coroutine, generator, async_generator, lambda *_: deque(FOUND)])
def test_a_search_may_return_its_memories_in_any_manner(search):
    work(dataset=dataset(1), systems=[searching(search)])
    assert {row["context"] for row in rows()} == {"first\nsecond"}


def test_odd_source_ids_and_broken_text_cost_nothing():
    odd = [Memory("a", ids) for ids in (7, "D1:1", ["D1:1"], (["D1:1"],), None)]
    work(dataset=dataset(1), systems=[searching(lambda *_: [*odd, Memory("\ud83d")])])
    assert errors() == {None: 3}


@pytest.mark.parametrize("found", [None, "text", ["text"], [Memory("a", (), "x")]])
def test_a_wrong_return_type_is_the_systems_failure(found):
    work(dataset=dataset(1), systems=[searching(lambda *_: found)])
    assert {(row["score"], row["error_type"]) for row in rows()} == {(0, "retrieval_failed")}
    assert "search()" in rows()[0]["error_message"]


def test_an_adapter_that_exits_fails_alone():
    work(systems=[searching(lambda *_: exit(3)), "bm25"])
    assert errors(system="Mine") == {"retrieval_failed": 6} and errors(system="bm25") == {None: 6}


@pytest.mark.parametrize("method", ["add", "search", "settled"])
def test_a_call_that_hangs_is_left_behind_as_a_timeout(method):
    release = threading.Event()
    system = type("Mine", (notebook(),), {method: lambda *_: release.wait()})
    patience = {f"{'search' if method == 'search' else 'add'}_timeout": 0.2, "attempts": 1}
    work(dataset=dataset(1, 1), systems=[adapter(system)], patience=patience)
    release.set()
    assert errors() == {"timeout": 1}
    assert f"raise patience.{next(iter(patience))}" in rows()[0]["error_message"]


@pytest.mark.parametrize(("patience", "error"), [({}, "timeout"), ({"add_timeout": 30}, None)])
def test_a_spec_overrides_the_adapters_own_write_timeout(patience, error):
    slow = {"add": lambda *_: time.sleep(0.6), "add_timeout": 0.05}
    system = type("Mine", (notebook(),), slow)
    work(dataset=dataset(1, 1), systems=[adapter(system)], patience=patience)
    assert errors() == {error: 1}


def test_a_write_of_many_requests_has_the_timeout_for_each():
    class Mine(notebook()):
        add_timeout = 1

        def add(self, session):
            for _ in range(30):
                self.store.retried(lambda: time.sleep(0.05))

    work(dataset=dataset(1, 1), systems=[adapter(Mine)])
    assert errors() == {None: 1}


@pytest.mark.parametrize("no", [0, np.False_])
def test_a_store_that_never_settles_is_never_searched(no):
    system = type("Mine", (notebook(),), {"settled": lambda _: no})
    work(dataset=dataset(1), systems=[adapter(system)], patience={"settle_timeout": 0.01})
    assert errors() == {"timeout": 3} and not system.given("search")


def test_the_handle_reaches_the_instance_that_searches():
    class Mine(notebook()):
        def open(self):
            return {"id": "from open"}

        def search(self, query):
            return [Memory(self.store.handle["id"])]

    work(systems=[adapter(Mine)])
    assert {row["context"] for row in rows()} == {"from open"}


def test_a_full_disk_under_a_local_store_is_not_the_systems_score():
    class Mine(notebook()):
        def add(self, session):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(Stopped, match="No space left"):
        work(systems=[adapter(Mine)])
    assert {row["score"] for row in rows()} == {None}


def test_a_file_is_never_loaded_because_a_folder_names_it():
    Path("mine.py").write_text(SOURCE)
    work(systems=["mine.py:Mine"], keep_stores=True)
    Path("loaded").unlink()
    metadata = Path("t/trial.json")
    metadata.write_text(metadata.read_text().replace("/mine.py", "/sub/mine.py"))
    Path("sub").mkdir()
    Path("sub/mine.py").write_text(SOURCE)

    assert resume(keep_stores=False).summary().verified
    with pytest.raises(InputError, match="only when the command or a spec file names it"):
        resume(runs=2)
    assert not Path("loaded").exists()
    resume(runs=2, systems=["sub/mine.py:Mine"])
    assert errors() == {None: 12}
