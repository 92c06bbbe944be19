"""Every step that memtrial advises finishes the trial when it is taken as it is written.

A case causes a stop, and its user does only what the message says: in the terminal, or in the UI.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from memtrial import open_trial
from memtrial.core import remedy
from memtrial.core.spec.options import RUN
from tests.deployments.operating import NOTES, PAID
from tests.running import MODELS, dataset, paid, rows, spec_file, work
from tests.servers.models import KEY, Fault

FOLDER = 'Zoë\'s "first"  $trial'
# What a user writes in place of a message's capitals.
BLANKS = {"NEW": "new", "USD": "5", "MODEL": "openai:fallback", "DIR": FOLDER}
LISTS = ("systems", "budgets", "from_folders", "redo")
# It fails in the way that a file in the working folder names.
ADAPTER = """
import errno, os
from memtrial import Memory, System

class Mine(System):
    def add(self, session):
        if os.path.exists("full"):
            raise OSError(errno.ENOSPC, "No space left on device")
    def search(self, query):
        if os.path.exists("bug"):
            raise TypeError("a bug")
        return [Memory("Ann visited Lyon.")]
    def drop(self):
        pass
"""
MINE = "my 'own' code/my.py:Mine"


class Terminal:
    def __init__(self, memtrial):
        self.memtrial = memtrial

    def type(self, *words):
        self.words, result = words, self.memtrial(*words)
        assert "Traceback" not in result.err
        self.said = result.out + result.err

    def submit(self, job="run", **fields):
        self.job, self.fields, words = job, fields, []
        for name, value in fields.items():
            flag = () if name in ("spec", "folder") else (self.flag(name),)
            for each in value if isinstance(value, list) else [value]:
                words += [*flag, each]
        self.type(job, *words)

    def look_again(self, folder):
        self.type("report", folder)

    def flag(self, name):
        return next(iter(RUN[name].flags), f"--{name.replace('_', '-')}")

    def follow(self):
        """The last command that was printed, or else the options to add to the same one."""
        if printed := re.findall(r": memtrial (.*)", self.said):
            words = shlex.split(printed[-1])
        else:
            added = re.search(r"same command with: (.*)|Resume\s+with\s+(\S+)", self.said)
            words = [*self.words, *shlex.split(added[1] or added[2])]
        self.type(*(BLANKS.get(word, word) for word in words))

    def follow_the_other_way(self):
        command, option = re.search(r"use memtrial (.*?) with (\S+ MODEL)", self.said).groups()
        self.type(*(BLANKS.get(word, word) for word in shlex.split(f"{command} {option}")))

    def named_field(self):
        return next(name for name in RUN if f"with {self.flag(name)}." in self.said)

    def choices(self):
        self.type(*re.search(r"See memtrial (.*)\.", self.said)[1].split())
        return [line.split()[0] for line in self.said.splitlines()]

    def set_key(self, value):
        variable = re.search(r"(\w+_KEY)\. Set it in the environment or \.env", self.said)[1]
        Path(".env").write_text(f"{variable}={value}\n")
        self.type(*self.words)


class Ui:
    def __init__(self, runs):
        self.runs = runs

    def carry_out(self, id):
        self.id, self.said = id, self.runs.carry_out(id)
        assert "memtrial run" not in self.said and not re.search(r" --?[a-z]", self.said)

    def submit(self, job="run", **fields):
        self.fields = fields
        self.carry_out(self.runs.create("adhoc" if job == "run" else job, **fields))

    def look_again(self, folder):
        self.submit("aggregate", folder=folder)

    def follow(self, step=None):
        """Take the last step that the log names, with the fields that it names."""
        step = step or re.findall(r"(?=((?:[Cc]hoose [R\"]|\b\w+/\w+ \(`).*))", self.said)[-1]
        fields = {}
        for name, value in re.findall(r"`(\w+)` set to “(.*?)”", step):
            value, is_list = BLANKS.get(value, value), name in LISTS
            fields[name] = [*fields.get(name, ()), value] if is_list else value
        for name, value in re.findall(r"`(\w+)` (on|empty|MODEL|NEW)\b", step):
            fields[name] = (BLANKS | {"on": True, "empty": None})[value]
        fields |= dict.fromkeys(re.findall(r"a higher `(\w+)`", step), 5)
        if step[1:].startswith("hoose Retry"):
            self.carry_out(self.runs.retry(self.id))
        elif step[1:].startswith('hoose "Copy to new run"'):
            self.carry_out(self.runs.copy(self.id, **fields))
        else:
            self.submit(re.match(r"\w+/(\w+)", step)[1], **fields)

    def follow_the_other_way(self):
        self.follow(re.findall(r"use (rescore/rescore .*? MODEL)", self.said)[-1])

    def named_field(self):
        assert 'to change a field, "Copy to new run"' in self.said
        return re.search(r"with `(\w+)`\.", self.said)[1]

    def choices(self):
        assert 'to change a field, "Copy to new run"' in self.said
        return re.search(r"Choose from: (.*)\.", self.said)[1].split(", ")

    def set_key(self, value):
        with self.runs.api.secret(re.search(r"Secret named ([\w-]+)", self.said)[1], value):
            self.follow()


@pytest.fixture(params=["terminal", "ui"])
def user(request, memtrial):
    dataset(1, 2)
    Path(MINE).parent.mkdir()
    Path(MINE.removesuffix(":Mine")).write_text(ADAPTER)
    return (
        Terminal(memtrial) if request.param == "terminal" else Ui(request.getfixturevalue("runs"))
    )


def small(**fields):
    return {"dataset": "data.json", "systems": ["bm25"], "output": FOLDER} | fields


def is_finished(folder=FOLDER):
    return open_trial(folder).summary().verified and not any(r["error_type"] for r in rows(folder))


def only_result():
    (folder,) = Path("results").iterdir()
    return folder


def refuse_to_judge(call):
    return Fault.status(400, "Flagged.") if call.model == "judge" else None


FOLLOWED = set()


def follows(*kinds):
    FOLLOWED.update(kinds)
    return pytest.mark.slow


def test_every_kind_of_remedy_is_followed_by_a_test():
    def kinds(base):
        return {each for kind in base.__subclasses__() for each in (kind, *kinds(kind))}

    assert kinds(remedy.Remedy) == FOLLOWED


@follows(remedy.Option, remedy.ChooseFrom, remedy.SetKey)
def test_a_wrong_value_and_then_a_missing_key(user, model_server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    user.submit(**small(output="data.json", systems=["best"], **MODELS))
    user.submit(**user.fields | {user.named_field(): FOLDER})
    fields = user.fields
    user.submit(**fields | {"systems": [name for name in user.choices() if name == "window"]})
    user.set_key(KEY)
    assert is_finished()


@follows(remedy.SetKey)
def test_a_refused_key(user, model_server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    user.submit(**small(**MODELS))
    user.set_key("sk-revoked-long-ago")
    assert "refused" in user.said
    user.set_key(KEY)
    assert is_finished()


@follows(remedy.Resume)
def test_a_stop_of_the_users_own_adapter_in_a_folder_that_was_not_named(user):
    Path("full").touch()
    user.submit(dataset="data.json", systems=[MINE])
    assert "No space left" in user.said
    Path("full").unlink()
    user.follow()
    assert is_finished(only_result())


@follows(remedy.Finish)
def test_an_unfinished_folder_whose_spec_was_overridden(user):
    Path("full").touch()
    spec = spec_file(systems=[{"name": MINE, "label": "ours", "top_k": 1}], dataset="demo")
    user.submit(spec=spec, dataset="data.json", budgets=[50, "vendor"], output=FOLDER)
    Path("full").unlink()
    user.look_again(FOLDER)
    assert "If you trust" in user.said or isinstance(user, Ui)
    assert str(Path.cwd()) not in (Path(FOLDER) / "report.md").read_text().partition("\n## ")[0]
    user.follow()
    assert is_finished() and {row["system"] for row in rows(FOLDER)} == {"ours"}


@follows(remedy.RaiseCap)
def test_the_cost_cap_with_an_mcp_server_from_a_spec(user, model_server):
    spec = spec_file(systems=[{"name": "mcp", "options": NOTES}], **PAID)
    user.submit(spec=spec, max_cost=1e-6, concurrency=1, output=FOLDER)
    assert "cost cap" in user.said
    for shard in Path(FOLDER).glob("retrieve/*"):
        shard.unlink()
    user.follow()
    assert is_finished() and model_server.count == 4


@follows(remedy.Finish, remedy.Command)
def test_a_judge_that_fails_and_fails_again(user, model_server):
    model_server.fault = refuse_to_judge
    user.submit(**small(**MODELS))
    assert paid(model_server) == {"reader": 2, "judge": 4}
    user.follow()
    assert paid(model_server) == {"judge": 4}
    user.follow_the_other_way()
    assert is_finished() and paid(model_server)["fallback"] == 2


@follows(remedy.Command)
def test_a_results_folder_in_place_of_a_spec(user):
    work(FOLDER)
    for shard in Path(FOLDER).glob("judge/*"):
        shard.unlink()
    user.submit(spec=FOLDER)
    user.follow()
    assert is_finished()


@follows(remedy.AskAgain)
def test_a_system_that_failed(user):
    Path("bug").touch()
    user.submit(**small(systems=[MINE]))
    Path("bug").unlink()
    user.follow()
    assert is_finished()


@follows(remedy.BeginFrom)
def test_another_reader_for_the_same_folder(user, model_server):
    work(FOLDER, **MODELS)
    user.submit(**small(reader="openai:another"))
    user.follow()
    new = "new" if isinstance(user, Terminal) else only_result()
    assert is_finished(new) and open_trial(new).metadata.carried_from


@follows(remedy.Command)
def test_rows_that_are_kept_and_then_a_dataset_that_was_edited(user):
    spec = spec_file(systems=[{"name": MINE, "label": "ours", "top_k": 1}])
    for _ in range(2):
        user.submit(spec=spec, output=FOLDER)
    user.follow()
    assert is_finished("new") and "ours" not in str(open_trial("new").metadata.carried_from)

    shutil.rmtree("new")
    Path("data.json").write_text(Path("data.json").read_text().replace("Lyon", "Nice"))
    user.submit(output=FOLDER)
    user.follow()
    assert is_finished("new") and rows("new")[0]["reference"] == "Nice"


@follows(remedy.Finish)
def test_a_rank_whose_system_failed_and_was_then_edited(user):
    Path("bug").touch()
    spec = spec_file(systems=[MINE], patience={"recall_timeout": 0})
    user.submit("rank", spec=spec, output=FOLDER)
    Path("bug").unlink()
    user.follow()
    assert all(gate.passed for gate in open_trial(FOLDER).summary().gates if gate.name == "errors")

    Path(MINE.removesuffix(":Mine")).write_text(ADAPTER.replace("Lyon", "Graz"))
    user.submit("rank", spec=spec, output=FOLDER)
    assert user.named_field() == "output" and "from" not in user.said


@follows(remedy.RaiseCap, remedy.Resume)
def test_a_night_that_reached_its_cap(runs, model_server):
    ui = Ui(runs)
    ui.submit(
        "nightly", spec=spec_file(dataset=dataset(1, 2), **PAID, concurrency=1), max_cost=1e-6
    )
    night, first, then = ui.id, *re.search(r"run (bench.*), and then (.*)", ui.said).groups()
    ui.follow(first)
    ui.id = night
    ui.follow(then)
    assert runs.api.ended(night)["type"] == "COMPLETED" and model_server.count == 4
