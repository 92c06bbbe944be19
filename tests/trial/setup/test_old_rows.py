"""Rows are never passed off as those of a file, a dataset or a service as it is now."""

import json
import shlex
from pathlib import Path

import pytest

from memtrial import InputError, open_trial
from memtrial.trial.commands.rescore import prepare_rescore
from tests.running import begin_from, dataset, files, resume, rows, work

pytestmark = pytest.mark.slow

MINE = """
import memtrial
from pathlib import Path
HERE = Path(__file__).parent
{top}

class Mine(memtrial.System):
    class Options(memtrial.Options):
        file: str = ""
    def add(self, session): pass
    def drop(self): pass
    def search(self, query):
        return [memtrial.Memory({text})]
"""


def mine(text, top="", **options):
    Path("mine.py").write_text(MINE.format(text=text, top=top))
    return [{"name": "mine.py:Mine", "options": options}]


@pytest.mark.parametrize(
    ("name", "text", "top"),
    [
        ("data/words.json", "WORDS", "WORDS = (HERE / 'data' / 'words.json').read_text()"),
        ("prompts/a.md", "(HERE / 'prompts' / (chr(97) + '.md')).read_text()", ""),
        ("chosen.txt", "open(self.store.options.file).read()", ""),
    ],
)
def test_an_edit_to_a_file_that_a_system_reads_is_refused_and_then_measured(name, text, top):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("old")
    systems = mine(text, top, file="chosen.txt")
    work(systems=systems)
    begin_from(to="kept", systems=systems)
    Path(name).write_text("new")
    for again in (lambda: work(systems=systems), resume, lambda: resume("kept")):
        with pytest.raises(InputError, match=f"{name} was edited"):
            again()
    begin_from(systems=systems)
    assert {row["context"] for row in rows("new")} == {"new"}


def test_a_file_that_the_system_writes_is_no_edit():
    Path("asked.txt").write_text("")
    systems = mine("str(print(query, file=open('asked.txt', 'a')))")
    work(systems=systems), work("other", systems=systems)
    assert work(systems=systems, runs=2).summary().verified


def test_kept_rows_are_dated_and_the_printed_command_measures_again(rest, caplog):
    work(systems=["rest", "bm25"])
    assert "are from" not in caplog.text
    metadata = json.loads(Path("t/trial.json").read_text())
    metadata["measured"]["rest"] = "2020-01-02T03:04:00Z"
    Path("t/trial.json").write_text(json.dumps(metadata))
    begin_from(to="second"), begin_from("second", to="third"), resume()
    said = [each for each in caplog.messages if "are from" in each]
    assert len(said) == 3 and all("rest are from 2020-01-02 03:04 UTC" in each for each in said)
    assert shlex.split(said[-1].partition("memtrial run")[2]) == [
        *("-o", "NEW", "--from", "t", "--redo", "rest")
    ]


def edit_references(first=""):
    Path("data.json").write_text(first + Path("data.json").read_text().replace('"Lyon"', '"Graz"'))


def rescore(output=None):
    with prepare_rescore(Path("t"), {}, output):
        pass


def test_an_edited_dataset_is_never_passed_over():
    work(), work("u", systems=["window"])
    before, _ = files("t"), edit_references()
    for again in (resume, lambda: begin_from("t", "u"), rescore, lambda: rescore(Path("new"))):
        with pytest.raises(InputError, match=r"data\.json has changed.*run -o NEW --from t"):
            again()
    assert files("t") == before and open_trial("t").summary().verified
    begin_from()
    assert "Graz" in {row["reference"] for row in rows("new")}


def test_an_unreadable_dataset_is_refused_and_a_missing_one_is_not_needed():
    work()
    edit_references("broken")
    for again in (resume, begin_from):
        with pytest.raises(InputError, match=r"data\.json"):
            again()
    Path("data.json").unlink()
    assert resume().summary().verified and begin_from().summary().verified


def test_no_results_are_said_to_be_carried_over_without_a_question_in_common():
    work(limit=1)
    assert begin_from(offset=1).metadata.carried_from[0].systems == []


def test_trials_that_settled_at_different_points_are_told_how_to_merge():
    dataset(60, 2)
    work("a", systems=["bm25", "none", "window"], budgets=[30], until_settled=True)
    work("b", systems=[*mine("'x'"), "bm25"], budgets=[30], until_settled=True)
    sizes = {len(open_trial(each).questions()) for each in "ab"}
    assert len(sizes) == 2
    with pytest.raises(InputError, match="add --until-settled"):
        begin_from("a", "b")
    assert (
        begin_from("a", "b", until_settled=True, systems=["bm25", "mine.py:Mine", "window"])
        .summary()
        .verified
    )
