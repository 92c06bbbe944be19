"""Tiny trials that really run: a dataset, a spec, and systems that a test defines."""

import json
import uuid
from collections import Counter
from pathlib import Path

from memtrial import Memory, System, open_trial
from memtrial.adapters.memory.loader import SystemLoader
from memtrial.tasks.steps import run_inline
from memtrial.trial.setup.prepare import prepare
from memtrial.trial.setup.request import read_request

MODELS = {"reader": "openai:reader", "judge": "openai:judge"}
PRICES = {name: {"input": 1000, "output": 1000} for name in ("reader", "judge", "inner")}
IMPATIENT = {"attempts": 2, "first_wait": 0.001, "outage_timeout": 0}
PLACES = ("Lyon", "Porto", "Turin", "Ghent", "Graz", "Malmo", "Cork", "Split")
CLASSES = {}


def conversation(name, questions=3):
    """Ann has visited a place for each question. The last question has no answer."""
    facts = [f"On trip{n} of {name} I visited {PLACES[n % 8]}." for n in range(questions)]
    sessions = [
        {
            "id": f"secret-session-{n}",
            "date": f"2024-03-{n % 28 + 1:02} 10:30",
            "turns": [
                {"id": f"secret-fact-{n}", "speaker": "Ann", "text": fact},
                {"id": f"secret-chat-{n}", "speaker": "Bob", "text": f"How lovely, part {n}!"},
            ],
        }
        for n, fact in enumerate(facts)
    ]
    asked = [
        {
            "id": f"{name}-q{n}",
            "question": f"Where did Ann go on trip{n} of {name}?",
            "answer": PLACES[n % 8],
            "category": "single_hop",
            "evidence": [f"secret-fact-{n}"],
        }
        for n in range(questions - 1)
    ]
    trap = {"id": f"{name}-trap", "question": f"Who is {name}'s cat?", "category": "adversarial"}
    return {"id": name, "sessions": sessions, "questions": [*asked, trap]}


def dataset(conversations=2, questions=3, path="data.json"):
    names = conversations
    if isinstance(conversations, int):
        names = [f"c{n}" for n in range(1, conversations + 1)]
    Path(path).write_text(json.dumps([conversation(name, questions) for name in names]))
    return path


def spec_file(**fields):
    """By default bm25 on two conversations of three questions, with short retries."""
    if "dataset" not in fields:
        fields["dataset"] = "data.json" if Path("data.json").exists() else dataset()
    fields["patience"] = IMPATIENT | fields.get("patience", {})
    Path("spec.yaml").write_text(json.dumps({"systems": ["bm25"]} | fields))
    return "spec.yaml"


def work(folder="t", retry_failed=False, **fields):
    """Run a spec with the inline executor, and so without Prefect."""
    return resume(folder, spec_file(**fields), retry_failed)


def resume(folder="t", source=None, retry_failed=False, **options):
    with prepare(read_request(source, options), Path(folder), retry_failed) as attempt:
        run_inline(attempt)
    return open_trial(folder)


def begin_from(*sources, to="new", spec=None, **options):
    return resume(to, spec, **options, **{"from": list(sources or ["t"])})


def rows(folder="t", **wanted):
    found = open_trial(folder).rows().to_pylist()
    return [row for row in found if all(row[name] == value for name, value in wanted.items())]


def results(folder="t"):
    """The rows without their timings."""
    return [{k: v for k, v in row.items() if not k.endswith("_seconds")} for row in rows(folder)]


def errors(folder="t", **wanted):
    return Counter(row["error_type"] for row in rows(folder, **wanted))


def failed_gates(trial):
    return {gate.name for gate in trial.summary().gates if not gate.passed}


def paid(server):
    """The calls by model since this was last asked."""
    calls = Counter(call.model for call in server.calls)
    server.reset()
    return calls


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def load_system(name):
    """The class of a registered system, for use outside a trial."""
    with SystemLoader() as loader:
        return loader.load(name).system


def adapter(system):
    """`file.py:Class` for a class that a test of this process has defined."""
    path = Path(f"adapter_{uuid.uuid4().hex}.py").resolve()
    CLASSES[path.name] = system
    name = system.__name__
    path.write_text(f"from tests.running import CLASSES\n{name} = CLASSES['{path.name}']\n")
    return f"{path}:{name}"


def notebook():
    """A new class of system that returns all it was told, and logs its calls in `seen`."""

    class Notebook(System):
        stores, seen = {}, []

        def add(self, session):
            self.seen.append(("add", self.store, session))
            self.stores.setdefault(self.store.name, []).extend(
                Memory(turn.text, (turn.id,), session.date, turn.speaker) for turn in session.turns
            )

        def search(self, query):
            self.seen.append(("search", self.store, query))
            return self.stores.get(self.store.name, [])

        def drop(self):
            self.stores.pop(self.store.name, None)

        @classmethod
        def given(cls, method):
            return [value for name, _, value in cls.seen if name == method]

        @classmethod
        def asked(cls):
            """The searches for questions, without those that look for lost writes."""
            return [query for query in cls.given("search") if query.text.endswith("?")]

        @classmethod
        def filled(cls):
            return {store.name for name, store, _ in cls.seen if name == "add"}

    return Notebook
