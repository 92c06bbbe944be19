"""A system that is named by its module, or given as a class."""

import os
import sys
from importlib.util import cache_from_source
from pathlib import Path

import pytest

from memtrial import InputError, Memory, Spec, System, run
from memtrial.adapters.memory import loader
from tests.running import dataset, notebook, resume, rows, spec_file, work

NAME = "mylib.adapter:Mine"
MINE = """
import memtrial
from .words import WORD

class Mine(memtrial.System):
    def add(self, session): pass
    def drop(self): pass
    def search(self, query): return [memtrial.Memory(WORD)]
"""


def forget():
    """As in a new process."""
    for name in [name for name in sys.modules if name.startswith("mylib")]:
        del sys.modules[name]
        loader._imported.pop(name, None)


@pytest.fixture(autouse=True)
def mylib(monkeypatch):
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    Path("mylib").mkdir()
    for name, text in {"__init__": "", "adapter": MINE, "words": "WORD = 'aa'"}.items():
        Path(f"mylib/{name}.py").write_text(text)
    yield
    forget()


def edit():
    Path("mylib/words.py").write_text("WORD = 'bb'")


def contexts(folder="t", **wanted):
    return {row["context"] for row in rows(folder, **wanted)}


def given(spec, **options):
    return resume("t", spec, **options)


def saying(word):
    class Mine(System):
        def add(self, session): ...
        def drop(self): ...
        def search(self, query):
            return [Memory(word)]

    return Mine


def test_an_edited_module_is_refused_in_its_folder_and_measured_in_a_new_one():
    work(systems=[NAME])
    edit()
    for again in (lambda: work(systems=[NAME]), resume):
        with pytest.raises(InputError, match=r"mylib/words\.py was edited"):
            again()
    work("new", systems=[NAME])
    assert (contexts(), contexts("new")) == ({"aa"}, {"bb"})


def test_a_module_that_was_edited_after_the_user_imported_it_is_read_again():
    sys.path.append(str(Path.cwd()))
    __import__("mylib.adapter")
    edit()
    work(systems=[NAME])
    assert contexts() == {"bb"}


def test_an_edit_in_the_second_of_the_last_import_is_not_hidden_by_its_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    sys.path.append(str(Path.cwd()))
    __import__("mylib.adapter")
    times = {path: path.stat().st_mtime for path in Path("mylib").rglob("*.py")}
    forget()
    edit()
    for path, time in times.items():
        os.utime(path, (time, time))
        os.utime(cache_from_source(path), (time, time))
    work(systems=[NAME])
    assert contexts() == {"bb"}


def test_a_folder_alone_imports_no_module(offline):
    work(systems=[NAME], keep_stores=True)
    forget()
    resume()
    for command in (("plan", "--runs", 2, "-o", "t"), ("clean", "t")):
        assert "names the adapter module" in offline(*command).err
    with pytest.raises(InputError, match="add it with -s"):
        resume(runs=2)
    assert "mylib" not in sys.modules
    offline("clean", "t", "-s", NAME).ok()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mylib.adaptor:Mine", "No module named 'mylib.adaptor'"),
        ("mylib.adapter:Min", 'no subclass of memtrial.System named "Min"'),
        ("mylib/adapter:Mine", "neither package.module:Class nor"),
        (".bm25:BM25", "neither package.module:Class nor"),
        ("__main__:Mine", "the class itself"),
        ("<python>:Mine", "keep the class in a file"),
    ],
)
def test_a_wrong_name_is_explained(offline, name, message):
    assert message in offline("plan", "-s", name).ok(2).err


def test_every_command_takes_a_module(memtrial):
    Path("mylib/adapter.py").write_text(
        "from memtrial.adapters.memory.systems.search_baselines import BM25\nclass Mine(BM25): pass"
    )
    memtrial("plan", "-s", NAME).ok()
    for command in (["check"], ["rank"], ["probe", "--probe", "drop"]):
        assert "Mine" in memtrial(*command, "-s", NAME, "--json").ok().out


def test_a_class_resumes_until_it_is_edited():
    given(None, systems=saying("aa"), dataset=dataset())
    assert given(None, systems=saying("aa"), runs=2).summary().verified
    with pytest.raises(InputError, match="the class Mine was edited"):
        given(None, systems=[saying("bb")])
    with pytest.raises(InputError, match=r"Give memtrial\.run the class again"):
        given(None, runs=3)


def test_a_class_that_keeps_a_log_is_not_edited_by_it():
    system = notebook()
    given(spec_file(), systems=system)
    assert given(None, systems=system, runs=2).summary().verified


def test_two_classes_of_one_name_stay_apart_in_a_spec():
    swept = {"name": saying("bb"), "label": "b", "sweep": {"top_k": [1, 2]}}
    spec = Spec(dataset=dataset(), systems=[saying("aa"), swept])
    given(spec)
    assert [contexts(system=each.label) for each in spec.systems] == [{"aa"}, {"bb"}, {"bb"}]


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        (saying("aa"), {"dask": "local"}, "Dask's workers can't run it"),
        (saying("aa"), {"budget": 5}, 'Did you mean "budgets"'),
        (saying("aa")(None), {}, "not an instance"),
        ([saying("aa"), saying("bb")], {}, 'two systems are labelled "Mine"'),
        (dict, {}, "not a subclass of memtrial.System"),
        (System, {}, "must define add and drop and search"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(system, options, message):
    with pytest.raises(InputError, match=message):
        run(system, "t", **options)
    assert not Path("t").exists()
