"""Outdated memories and the length curve, from a synthesized dataset to the report."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import memtrial
from memtrial.core.context import fit
from memtrial.core.errors import InputError
from memtrial.core.records import ChatSession, Conversation, Memory, Question, Turn
from memtrial.core.rows import IngestRow
from memtrial.generating.synthesis import synthesize
from memtrial.scoring.evidence import Evidence
from memtrial.trial.folder.folder import Folder
from memtrial.trial.folder.shards import Stamp, read_shard, write_shard
from tests.running import work
from tests.trials import build_trial, make_questions

ADAPTERS = """
from memtrial import Memory
from memtrial.adapters.memory.systems.baselines import Oracle, TurnStore

class Rewrites(TurnStore):
    '''Keeps the user's turns in other words, and serves the oldest.'''
    verbatim = False
    instant = False

    def memories(self):
        return None

    def search(self, query):
        said = (turn.text for turn in self.turns if turn.speaker == "user")
        return [Memory(" ".join(reversed(text.split()))) for text in said][:40]
"""


def figure(trial, system, metric):
    scores = trial.summary().scores
    return next(
        s for s in scores if (s.system, s.metric, s.category) == (system, metric, "overall")
    )


@pytest.mark.slow
def test_the_report_shows_who_serves_stale_facts_and_who_falls_behind_with_length():
    synthesize(Path("s.jsonl"), 0, 6, [5_000, 12_000])
    work(dataset="s.jsonl", systems=["bm25", "window", "oracle"], budgets=[512])
    trial = memtrial.open_trial("t")
    summary = trial.summary()
    assert summary.verified and any("templates" in label for label in summary.labels)
    assert len(set(trial.aggregate.sample.clusters)) == 6
    assert figure(trial, "oracle", "stale_context").mean == 0
    assert figure(trial, "oracle", "forgotten_context").mean == 0
    stale = figure(trial, "bm25", "stale_context")
    assert 0 < stale.ci_low < stale.mean < stale.ci_high
    counted = trial.sql(
        "SELECT avg(stale_context) AS mean FROM rows WHERE system = 'bm25'"
    ).to_pylist()
    assert counted == [{"mean": pytest.approx(stale.mean)}]
    assert {pair.metric for pair in summary.outdated_pairs} == {
        "stale_context",
        "forgotten_context",
    }

    curve = {(each.system, each.length): each for each in summary.lengths}
    assert curve["oracle", 5_000].mean == curve["oracle", 12_000].mean == 1
    assert curve["bm25", 5_000].mean > curve["bm25", 12_000].mean
    assert curve["window", 5_000].behind == ["bm25"] and not curve["bm25", 12_000].behind
    assert curve["bm25", 12_000].ingest_seconds.ci_high > 0
    text = trial.markdown(summary)
    assert "lower is better" in text and "first falls behind bm25 with a history of 5,000" in text
    assert "evidence recall against length" in trial.page(summary)

    for length, measured in ((None, 12_000), (4_000, 5_000), (6_000, 12_000)):
        advice = trial.recommend(10, 10, length=length)
        assert advice.choice == "bm25" and f"{measured:,} tokens" in advice.notes[0]
        scores = {each.system: each.score for each in advice.candidates}
        assert scores["bm25"] == curve["bm25", measured].mean
    assert trial.recommend(10, 10, length=10**6).choice is None


@pytest.mark.slow
def test_a_store_that_rewrites_is_matched_by_values_and_without_them_is_unknown():
    Path("mine.py").write_text(ADAPTERS)
    synthesize(Path("s.jsonl"), 0, 2, [5_000])
    work(dataset="s.jsonl", systems=["mine.py:Rewrites"])
    trial = memtrial.open_trial("t")
    rows = trial.rows().to_pylist()
    asked = {row["question_id"]: row for row in trial.questions().to_pylist()}
    marked = [row for row in rows if asked[row["question_id"]]["superseded"]]
    for row in marked:
        old = any(v in row["context"] for v in asked[row["question_id"]]["outdated_values"])
        assert row["stale_context"] == (old and row["reference"] not in row["context"])
    assert {row["stale_context"] for row in marked} == {0, 1}
    with pytest.raises(InputError, match="one length"):
        trial.recommend(10, 10, length=5_000)

    records = [json.loads(line) for line in Path("s.jsonl").read_text().splitlines()]
    for question in (question for record in records for question in record["questions"]):
        question.pop("outdated_values", None)
    Path("bare.json").write_text(json.dumps(records))
    work("u", dataset="bare.json", systems=["mine.py:Rewrites"])
    bare = memtrial.open_trial("u")
    assert figure(bare, rows[0]["system"], "stale_context").mean is None
    assert "| unknown |" in bare.markdown(bare.summary()).partition("## Outdated")[2]


def test_more_stale_contexts_are_a_regression_and_fewer_are_not():
    def conversation(number):
        turns = [
            {"id": "old", "speaker": "Ann", "text": f"My dentist is Kelmere {number}."},
            {"id": "other", "speaker": "Ann", "text": "Rain again."},
            {"id": "new", "speaker": "Ann", "text": f"Ashford {number} has taken over."},
            {"id": "last", "speaker": "Ann", "text": "Good night."},
        ]
        asked = {"question": "Who is my dentist?", "answer": "Ashford", "evidence": ["new"]}
        questions = [asked | {"superseded": ["old"]}] * 2
        return {"id": f"c{number}", "sessions": [{"turns": turns}], "questions": questions}

    Path("d.json").write_text(json.dumps([conversation(number) for number in range(6)]))
    for name in ("window", "bm25"):
        work(name, dataset="d.json", systems=[{"name": name, "top_k": 1}])
    [regression] = memtrial.compare_trials(["window", "bm25"]).regressions
    assert (regression.metric, regression.difference) == ("stale_context", 1)
    assert "1.000 above window in stale_context" in regression.describe()
    assert not memtrial.compare_trials(["bm25", "window"]).fails


@pytest.mark.parametrize(
    ("memory", "stale"),
    [
        ("Ann sees Kelmere for her teeth. She said: Rain again this morning.", 1),
        ("Ann left Kelmere for Ashford. She said: Rain again this morning.", 0),
        ("Bob: Is Kelmere any good?", 0),
    ],
)
def test_a_memory_that_quotes_a_turn_is_still_matched_by_the_values_in_its_own_words(memory, stale):
    said = ("My dentist is Kelmere.", "Now Ashford.", "Rain again this morning.")
    turns = [Turn(f"t{n}", "Ann", text) for n, text in enumerate((*said, "Is Kelmere any good?"))]
    marks = {"superseded": ("t0",), "outdated_values": ("Kelmere",)}
    question = Question("q", "Who is my dentist?", "Ashford", "any", ("t1",), **marks)
    evidence = Evidence(Conversation("c", (ChatSession("s", None, tuple(turns)),), (question,)))
    found = evidence.figures(question, [Memory(memory)], fit([Memory(memory)], 100))
    assert found["stale_context"] == stale


def test_the_length_curve_is_whole_and_gives_an_unmetered_ingest_no_price():
    questions = [
        replace(each, person=f"p{each.position // 100}", length=(100, 900)[each.position // 50 % 2])
        for each in make_questions(4, 50)
    ]
    systems = ["bm25", "toy", {"name": "mine.py:Own", "own_reader": True}]
    skills, aside = {"bm25": 1, "toy": 0.5, "Own": 0}, ["conv-0:0", "conv-0:1"]
    path = build_trial(Path("t"), skills, questions=questions, systems=systems, set_aside=aside)
    for shard in Folder(path).shards("ingest"):
        rows = [replace(row, metered=row.system != "toy") for row in read_shard(shard, IngestRow)]
        write_shard(shard, IngestRow, rows, Stamp())
    trial = memtrial.open_trial(path)
    Path("errata.json").write_text('[{"question_id": "conv-1:0"}]')
    for summary in (trial.summary(), trial.summary(errata="errata.json")):
        curve = {(each.system, each.length): each for each in summary.lengths}
        assert len(curve) == 6 and curve["Own", 100].behind == ["bm25", "toy"]
        assert curve["bm25", 900].ingest_dollars.mean == 0 and not curve["toy", 900].ingest_dollars
    assert trial.recommend(10, 10, length=50).choice == "bm25"
