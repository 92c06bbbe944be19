import hashlib
import json
from dataclasses import replace

import pytest

from memtrial.adapters.memory.systems.search_baselines import BM25
from memtrial.core.context import as_memories, count_tokens, fit, render
from memtrial.core.errors import InputError
from memtrial.core.records import Query
from memtrial.core.words import terms
from memtrial.data.datasets import open_dataset
from memtrial.generating.synthesis import GRAMMAR, synthesize
from memtrial.scoring.evidence import Evidence
from memtrial.scoring.typed_answers import is_right


def made(path, seed=0, people=2, lengths=(5_000, 20_000)):
    synthesize(path, seed, people, lengths)
    return list(open_dataset(str(path)).conversations())


def test_a_seed_gives_the_same_bytes_everywhere_and_another_seed_others(tmp_path):
    digests = []
    for seed in (0, 1):
        synthesize(tmp_path / "a.jsonl", seed, 1, [5_000])
        digests.append(hashlib.sha256((tmp_path / "a.jsonl").read_bytes()).hexdigest()[:16])
    assert digests[0] == "58c0f81b899703ad" != digests[1]


def test_a_longer_history_has_the_turns_and_the_questions_of_a_shorter_one(tmp_path):
    short, long, *_ = made(tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text())[0]["person"] == short.person == long.person
    assert set(as_memories(short.sessions)) < set(as_memories(long.sessions))
    assert [replace(q, id="") for q in short.questions] == [
        replace(q, id="") for q in long.questions
    ]
    for each in (short, long):
        tokens = count_tokens("\n".join(map(render, as_memories(each.sessions))))
        assert tokens == pytest.approx(each.length, abs=120)
    assert made(tmp_path / "b.jsonl", people=1, lengths=[20_000]) == [long]


@pytest.mark.parametrize("seed", range(2))
def test_each_value_is_only_in_the_turns_that_its_question_marks(tmp_path, seed):
    [conversation] = made(tmp_path / "a.jsonl", seed, 1, [20_000])
    turns = as_memories(conversation.sessions)
    for question in conversation.questions:
        assert is_right(question, question.reference)
        for value in question.outdated_values:
            holders = {t.source_ids[0] for t in turns if terms(value)[0] in terms(t.text)}
            assert holders <= {*question.superseded, *question.forgotten}
        evidence = [t for t in turns if t.source_ids[0] in question.evidence]
        if question.category == "current_value":
            latest = max(
                t.date for t in turns if t.source_ids[0] in question.superseded + question.evidence
            )
            assert question.reference in evidence[0].text and evidence[0].date == latest
        if question.category == "sum":
            amounts = (t.text.partition("$")[2][:2] for t in evidence)
            assert sum(map(int, amounts)) == int(question.reference)


def test_each_fact_has_three_wordings_and_a_question_that_shares_no_word_with_them():
    for fact in GRAMMAR["facts"]:
        assert len(set(fact["stated"])) >= 3 and len(set(fact["changed"])) >= 3
        said = set(terms(" ".join([fact["noun"], *fact["stated"], *fact["changed"]])))
        assert said.isdisjoint(terms(fact["asked"][-1])), fact["noun"]


def test_no_cheap_trick_comes_near_the_oracle(tmp_path):
    recalls = {"oracle": [], "bm25": [], "latest": [], "bm25 by date": []}
    for conversation in made(tmp_path / "a.jsonl", people=2, lengths=[100_000]):
        turns, evidence = as_memories(conversation.sessions), Evidence(conversation)
        bm25 = BM25(None)
        bm25.turns = turns
        for question in (q for q in conversation.questions if not q.unanswerable):
            found = bm25.search(Query(question.text, budget=2048))
            tricks = {
                "oracle": [t for t in turns if t.source_ids[0] in question.evidence],
                "bm25": found,
                "latest": turns[:-256:-1],
                "bm25 by date": sorted(found[:100], key=lambda t: t.date, reverse=True),
            }
            for name, hits in tricks.items():
                figures = evidence.figures(question, hits, fit(hits, 2048))
                recalls[name].append(figures["evidence_delivered"])
                assert name != "oracle" or not figures.get("stale_context")
    means = {name: sum(each) / len(each) for name, each in recalls.items()}
    assert means.pop("oracle") == 1 and max(means.values()) < 0.6, means


@pytest.mark.parametrize("name, length", [("a.csv", 5_000), ("a.jsonl", 100), ("a.jsonl", 10**8)])
def test_a_wrong_ending_or_length_is_refused_before_anything_is_written(tmp_path, name, length):
    with pytest.raises(InputError):
        synthesize(tmp_path / name, 0, 1, [length])
    assert not list(tmp_path.iterdir())
