"""One label, one system: two versions are never averaged, and none is passed off as another."""

import json
import sys
from pathlib import Path

import pytest

from memtrial import About, InputError, open_trial
from memtrial.trial.setup import provenance
from tests.running import (
    MODELS,
    adapter,
    begin_from,
    errors,
    failed_gates,
    files,
    notebook,
    paid,
    resume,
    rows,
    spec_file,
    work,
)

MINE = """
import memtrial
from notes import words

class Mine(memtrial.System):
    def add(self, session): pass
    def drop(self): pass
    def search(self, query):
        import late
        return [memtrial.Memory(f"{words.FIRST} {late.SECOND}")]
"""
CODE = {
    "mine.py": MINE,
    "notes/__init__.py": "",
    "notes/words.py": "from .deep import FIRST",
    "notes/deep.py": "FIRST = 'aa'",
    "notes/unused.py": "",
    "late.py": "SECOND = 'bb'",
}
SYSTEMS = {"systems": ["mine.py:Mine", "bm25"]}


def write_code(folder="."):
    for name, text in CODE.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def edit(name, old="", new="# better\n"):
    Path(name).write_text(Path(name).read_text().replace(old, new, 1))


@pytest.fixture(autouse=True)
def code(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_code()


def contexts(folder="t"):
    return {row["context"] for row in rows(folder, system="Mine")}


@pytest.mark.parametrize("name", ["mine.py", "notes/deep.py"])
def test_an_edit_to_the_adapter_or_what_it_imports_is_refused(name):
    work(**SYSTEMS)
    before = files("t")
    edit(name)
    for again in (lambda: work(**SYSTEMS), lambda: work(runs=2, **SYSTEMS), resume):
        with pytest.raises(InputError, match=f"{name} was edited.*--from t -o NEW"):
            again()
    assert files("t") == before


@pytest.mark.slow
def test_a_file_that_it_does_not_import_may_change_and_its_folder_may_move():
    work(**SYSTEMS)
    edit("notes/unused.py")
    write_code("moved")
    assert work(systems=["moved/mine.py:Mine"], runs=2).summary().verified


@pytest.mark.slow
def test_a_new_folder_gets_the_edited_code_in_the_same_process():
    work("old", **SYSTEMS)
    edit("notes/deep.py", "aa", "cc")
    edit("late.py", "bb", "dd")
    work(**SYSTEMS)
    assert (contexts("old"), contexts()) == ({"aa bb"}, {"cc dd"})


@pytest.mark.slow
def test_two_systems_cannot_share_a_modules_name():
    write_code("v2")
    edit("v2/late.py", "bb", "dd")
    with pytest.raises(InputError, match='different module named "late"'):
        work(systems=["mine.py:Mine", {"name": "v2/mine.py:Mine", "label": "v2"}])


@pytest.mark.slow
def test_an_adapter_that_has_never_worked_may_be_mended_and_tried_again():
    edit("mine.py", "session): pass", "session): 1 / 0")
    work(**SYSTEMS)
    edit("mine.py", "1 / 0", "pass")
    with pytest.raises(InputError, match="was edited"):
        work(**SYSTEMS)
    work(retry_failed=True, **SYSTEMS)
    assert errors() == {None: 12}


@pytest.mark.slow
def test_a_folder_that_recorded_only_its_adapters_file_resumes_and_notices_an_edit():
    work(**SYSTEMS)
    metadata = json.loads(Path("t/trial.json").read_text())
    older = {k: v for k, v in metadata.items() if k not in ("code", "attempts")}
    Path("t/trial.json").write_text(json.dumps(older))
    edit("mine.py")
    with pytest.raises(InputError, match=r"mine\.py was edited"):
        work(runs=2, **SYSTEMS)
    Path("mine.py").write_text(MINE)
    assert work(runs=2, **SYSTEMS).summary().verified


def versioned(needs_store=False):
    class Versioned(notebook()):
        version = "1"

        def about(self):
            assert not needs_store or self.store.name in self.stores
            return About(version=self.version)

    return Versioned


@pytest.mark.parametrize("needs_store", [False, True])
@pytest.mark.slow
def test_an_upgraded_system_is_refused_and_leaves_the_folder_good(needs_store):
    system = versioned(needs_store)
    spec = {"systems": [adapter(system)]}
    work(**spec)
    system.version = "2"
    with pytest.raises(InputError, match='its version was "1" and is now "2"'):
        work(runs=2, **spec)
    system.version = "1"
    assert work(runs=2, **spec).summary().systems[0].version == "1"


@pytest.mark.parametrize("method", ["add", "search"])
def test_a_version_that_changes_in_mid_trial_fails_a_gate(method):
    base = versioned()

    def upgrading(self, given):
        if "of c2" in repr(given) and (method == "add" or given.text.endswith("?")):
            base.version = "2"
        return getattr(base, method)(self, given)

    trial = work(systems=[adapter(type("Mine", (base,), {method: upgrading}))])
    assert failed_gates(trial) == {"versions"} and not trial.summary().leaderboard


@pytest.mark.slow
def test_each_attempts_software_is_recorded(monkeypatch):
    work()
    upgraded = provenance._packages() | {"memtrial": "9.0"}
    monkeypatch.setattr(provenance, "_packages", lambda: upgraded)
    trial = work(runs=2)
    first, second = (each.packages["memtrial"] for each in trial.metadata.attempts)
    assert second == "9.0" != first and trial.summary().verified
    assert any("memtrial 9.0" in warning for warning in trial.summary().warnings)


@pytest.mark.slow
def test_from_measures_the_edited_system_anew_and_pays_nothing_for_the_others(
    memtrial, model_server
):
    source = spec_file(**SYSTEMS, **MODELS)
    old = work(**SYSTEMS, **MODELS).summary()
    before, _ = files("t"), paid(model_server)
    edit("late.py", "bb", "dd")
    assert memtrial("plan", source, "--from", "t", "-o", "new", "--json").ok().json["calls"] == 12
    assert not Path("new").exists()
    printed = memtrial("run", source, "--from", "t", "-o", "new").ok().out
    assert "Carried over from t" in printed and "What moved against t" in printed
    assert paid(model_server) == {"reader": 6, "judge": 6} and files("t") == before
    new = open_trial("new").summary()
    assert contexts("new") == {"aa dd"} and rows("new", system="bm25") == rows(system="bm25")
    assert new.cost[1] == old.cost[1] and new.metadata.carried_from[0].systems == ["bm25"]


@pytest.mark.slow
def test_from_measures_anew_a_system_that_cannot_say_what_version_it_is():
    system = versioned(needs_store=True)
    work(systems=[adapter(system)])
    system.version = "2"
    assert begin_from(spec="spec.yaml").summary().systems[0].version == "2"


@pytest.mark.slow
def test_from_wants_an_adapter_named_whose_files_only_running_it_can_find():
    Path("lib").mkdir()
    Path("late.py").rename("lib/hidden.py")
    edit("mine.py", "import late", "import hidden as late")
    edit("mine.py", "", f"import sys; sys.path.insert(0, {str(Path('lib').resolve())!r})")
    work(**SYSTEMS)
    sys.path.remove(str(Path("lib").resolve()))
    edit("lib/hidden.py", "bb", "dd")
    with pytest.raises(InputError, match="add it with -s"):
        begin_from()


@pytest.mark.slow
def test_a_failed_search_does_not_hide_an_upgrade():
    base = versioned()

    def search(self, query):
        base.version = "2" if query.text.endswith("?") else base.version
        assert "cat" not in query.text
        return base.search(self, query)

    trial = work(systems=[adapter(type("Mine", (base,), {"search": search}))], limit=1)
    assert failed_gates(trial) == {"versions"}
