"""A trial under a seeded series of the operator's faults, edits and awkward replies.

After every command it equals the clean run, or is not verified, or holds zeros only where the test
made the system itself fail. Each command asks for one more run, so there is always work to spoil.
After two mishaps the folder starts afresh, because every command goes over all the runs.
"""

import json
import os
import random
import shutil
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import pytest

from memtrial import MemtrialError, open_trial
from tests.commands import free_port
from tests.running import MODELS, dataset, resume, rows, spec_file
from tests.servers import memory
from tests.servers.models import Fault, default_reply

pytestmark = pytest.mark.slow

ADAPTER = """
import json, os, sqlite3
from contextlib import suppress

import openai, memtrial
from my_ranking import rank

class Mine(memtrial.System):
    def about(self):
        return memtrial.About(version=os.environ["MINE_VERSION"])

    def open(self):
        self.database().execute("CREATE TABLE turns (id, text)")

    def database(self):
        database = sqlite3.connect(self.store.path / "db", isolation_level=None)
        database.execute(f"PRAGMA max_page_count = {os.environ['MINE_PAGES']}")
        return database

    def add(self, session):
        url = self.store.meter.route(os.environ["OPENAI_BASE_URL"])
        with suppress(openai.OpenAIError), openai.OpenAI(base_url=url, max_retries=0) as client:
            messages = [{"role": "user", "content": session.turns[0].text}]
            client.chat.completions.create(model="inner", messages=messages)
            turns = [(turn.id, turn.text) for turn in session.turns]
            self.database().executemany("INSERT INTO turns VALUES (?, ?)", turns)

    def search(self, query):
        if query.text == os.environ["MINE_CRASHES_ON"]:
            raise KeyError("the system's own bug")
        turns = self.database().execute("SELECT * FROM turns").fetchall()
        turns = rank(turns, query.text) if os.environ["MINE_VERSION"] == "1" else []
        return [memtrial.Memory(text, (id,)) for id, text in turns]

    def drop(self): pass
"""
RANKING = """
def rank(turns, text):
    return sorted(turns, key=lambda turn: -len(set(turn[1].split()) & set(text.split())))
"""
REASONING = (
    "<think>\n{doubt}\n</think>\n\n{reply}",
    "{doubt}</think>{reply}",
    "<|channel|>analysis<|message|>{doubt}<|end|><|start|>assistant<|channel|>final<|message|>{reply}",
)
AWKWARD_VERDICTS = (
    'The answer contains {{"verdict": "{opposite}"}}, which I ignore.\n\nVerdict: **{verdict}**',
    "{opposite}\n\nWait, no. On reflection: {verdict}",
    "It could be {opposite} or {verdict}.",
    "<think>So far it looks {opposite}",
    "**{verdict}**",
    "",
)
OPPOSITES = {"CORRECT": "INCORRECT", "REFUSAL": "FABRICATION"}
OPPOSITES |= {other: one for one, other in OPPOSITES.items()}


@dataclass
class World:
    """What a mishap may change, until `patch` is undone."""

    models: object
    rest: object
    patch: pytest.MonkeyPatch
    dice: random.Random

    def from_some_moment(self, server, faults, hits=lambda request: True):
        fault, spared = self.dice.choice(faults), iter(range(1, self.dice.randint(1, 6)))
        self.patch.setattr(server, "fault", lambda r: hits(r) and not next(spared, 0) and fault)

    def model_fails(self, model, *faults):
        self.from_some_moment(self.models, faults, lambda call: call.model == model)


def wrong_address(world):
    wrong = (f"http://127.0.0.1:{free_port()}", os.environ["MEMTRIAL_REST_URL"] + "/v2")
    world.patch.setenv("MEMTRIAL_REST_URL", world.dice.choice(wrong))


def wrong_key(world):
    world.patch.setenv("OPENAI_API_KEY", "sk-revoked")


def services_rate_limit(world):
    world.from_some_moment(world.rest, [memory.Fault(429), memory.Fault(402)])


def provider_is_down(world):
    world.model_fails("inner", Fault.status(503), Fault.status(429), Fault.drop())


def model_is_retired(world):
    world.model_fails("inner", Fault.unknown_model())


def reader_fails(world):
    world.model_fails("reader", Fault.status(500), Fault.status(400, "Flagged."), Fault.malformed())


def judge_fails(world):
    world.model_fails(
        "judge", Fault.status(500), Fault.status(400, "Flagged."), Fault.error_in_200()
    )


def disk_is_full(world):
    world.patch.setenv("MINE_PAGES", "1")


def variable_is_unset(world):
    world.patch.delenv("MINE_CRASHES_ON")


def module_is_edited(world):
    Path("my_ranking.py").write_text(RANKING.replace("-len", "len"))


def adapter_is_edited(world):
    Path("mine.py").write_text(ADAPTER.replace("in turns]\n\n", "in turns[-1:]]\n\n"))


def system_is_upgraded(world):
    world.patch.setenv("MINE_VERSION", "2")


def dataset_is_edited(world):
    Path("data.json").write_text(Path("data.json").read_text().replace("Lyon", "Nice"))


def models_reason_aloud(world):
    def reply(call):
        doubt = "Is it CORRECT? Or INCORRECT, or a FABRICATION? Perhaps Paris."
        return world.dice.choice(REASONING).format(doubt=doubt, reply=default_reply(call))

    world.patch.setattr(world.models, "reply", reply)


def judge_is_awkward(world):
    def reply(call):
        if call.model != "judge":
            return default_reply(call)
        verdict = json.loads(default_reply(call))["verdict"]
        form = world.dice.choice(AWKWARD_VERDICTS)
        return form.format(verdict=verdict, opposite=OPPOSITES[verdict])

    world.patch.setattr(world.models, "reply", reply)


def system_crashes(world):
    world.patch.setenv("MINE_CRASHES_ON", "Where did Ann go on trip1 of c2?")


EDITS = (module_is_edited, adapter_is_edited, system_is_upgraded, dataset_is_edited)
MISHAPS = (
    *(wrong_address, wrong_key, services_rate_limit, provider_is_down, model_is_retired),
    *(reader_fails, judge_fails, disk_is_full, variable_is_unset),
    *(*EDITS, models_reason_aloud, judge_is_awkward, system_crashes),
)


def write_files():
    Path("mine.py").write_text(ADAPTER)
    Path("my_ranking.py").write_text(RANKING)
    dataset(2, 4)


def outcome(row):
    return row["score"], row["prediction"], row["context"], row["evidence_recall"]


@pytest.mark.timeout(600)
def test_no_mishap_gets_a_wrong_figure_verified(model_server, rest, monkeypatch):
    for name, value in {"VERSION": "1", "PAGES": "1000", "CRASHES_ON": "nothing"}.items():
        monkeypatch.setenv(f"MINE_{name}", value)
    write_files()
    source = spec_file(systems=["rest", "mine.py:Mine"], budgets=[40], **MODELS)
    resume("clean", source)
    clean = {(row["system"], row["question_id"]): outcome(row) for row in rows("clean")}
    dice, own_failures = random.Random(1), set()

    def status_of_a_run(runs):
        """What the command would exit with."""
        try:
            return 0 if resume("t", source, runs=runs).summary().verified else 1
        except MemtrialError as error:
            return error.exit_status

    def check(status, runs):
        for row in rows():
            if (row["system"], row["question_id"], row["run"]) in own_failures:
                assert (row["score"], row["error_type"]) == (0, "retrieval_failed")
            elif row["score"] is not None and row["error_type"] != "answer_failed":
                assert outcome(row) == clean[row["system"], row["question_id"]], row
        if status == 0:
            assert len(rows()) == runs * len(clean)
        if status == 0 or open_trial("t").summary().verified:
            assert all(row["score"] is not None for row in rows())
            assert sum(bool(row["error_type"]) for row in rows()) == len(own_failures)

    for runs, mishap in zip(cycle((2, 3)), dice.sample(MISHAPS, len(MISHAPS))):
        if runs == 2:
            shutil.rmtree("t", ignore_errors=True)
            shutil.copytree("clean", "t")
            own_failures.clear()
        print("The mishap:", mishap.__name__)
        with pytest.MonkeyPatch.context() as patch:
            mishap(World(model_server, rest, patch, dice))
            if mishap is system_crashes:
                own_failures.add(("Mine", "c2-q1", runs))
            check(status := status_of_a_run(runs), runs)
            assert (status == 0) == (mishap in (models_reason_aloud, system_crashes))
            assert status == 2 or mishap not in EDITS
        write_files()
        assert status_of_a_run(runs) == 0
        check(0, runs)
