"""The figures in docs/method/results.md, on the baselines and on LoCoMo's own rewritten facts."""

import json
import re
from statistics import fmean

import pytest

from memtrial.adapters.memory.systems.baselines import Window
from memtrial.adapters.memory.systems.search_baselines import BM25, BM25Context
from memtrial.core.context import as_memories, fit
from memtrial.core.records import Memory, Query
from memtrial.data.datasets import open_dataset
from memtrial.scoring.evidence import Evidence

pytestmark = pytest.mark.slow

BUDGET = 2048


def observations(sample):
    return [
        Memory(text, tuple(re.findall(r"D\d+:\d+", str(sources))))
        for session in sample["observation"].values()
        for facts in session.values()
        for text, sources in facts
    ]


@pytest.mark.parametrize(
    ("system", "rewritten", "expected"),
    [
        (Window, False, (0.078, 0.132, 0.923)),
        (BM25, False, (0.764, 0.799, 0.937)),
        (BM25Context, False, (0.856, 0.877, 0.954)),
        (BM25, True, (0.768, 0.768, 0.803)),
    ],
)
def test_word_overlap_agrees_with_the_known_recall(public_data, system, rewritten, expected):
    path = public_data / "locomo10.json"
    known = "evidence_delivered_estimate" if rewritten else "evidence_delivered"
    rows = []
    conversations = open_dataset(str(path)).conversations()
    for conversation, sample in zip(conversations, json.loads(path.read_bytes()), strict=True):
        evidence, searcher = Evidence(conversation), system(None)
        searcher.turns = observations(sample) if rewritten else as_memories(conversation.sessions)
        for question in conversation.questions:
            if question.evidence and not question.unanswerable:
                memories = searcher.search(Query(question.text, budget=BUDGET))
                rows.append(evidence.figures(question, memories, fit(memories, BUDGET)))
    measured = (
        fmean(row[known] for row in rows),
        fmean(row["evidence_overlap"] for row in rows),
        fmean(row[known] == row["evidence_overlap"] for row in rows),
    )
    assert len(rows) == 1536
    assert measured == pytest.approx(expected, abs=0.001)
    assert all(row["memories_quoted"] < 3 for row in rows) is rewritten
