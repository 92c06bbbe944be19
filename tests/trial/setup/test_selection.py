from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from memtrial.core.records import Question
from memtrial.trial.setup.selection import sample
from tests.running import dataset, rows, work


def questions(sizes):
    return [Question(f"{c}:{n}", "?", "!", str(c)) for c, s in enumerate(sizes) for n in range(s)]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 60), st.integers())
def test_a_sample_is_stratified_in_order_and_part_of_any_larger_one(sizes, size, seed):
    every = questions(sizes)
    chosen = sample(every, size, seed)
    counts = Counter(question.category for question in chosen)
    assert len(chosen) == min(size, len(every))
    assert chosen == [question for question in every if question in chosen]
    assert len(counts) == min(size, len(sizes))
    assert set(chosen) <= set(sample(every, size + 1, seed))
    for category, members in enumerate(sizes):
        assert counts[str(category)] <= len(chosen) * members / len(every) + 1


def test_the_seed_alone_decides_the_sample():
    every = questions([30, 10])
    assert set(sample(every, 8, 1)) == set(sample(every[::-1], 8, 1)) != set(sample(every, 8, 2))


def test_offset_limit_and_category_select_in_file_order():
    work(dataset=dataset(4), offset=1, limit=2, categories=["adversarial"])
    assert [row["question_id"] for row in rows()] == ["c2-trap", "c3-trap"]


def test_conversations_with_few_questions_share_a_shard_but_not_a_store():
    trial = work(dataset=dataset(40, 2), systems=["full"])
    assert len(list((trial.path / "judge").iterdir())) == 20
    assert len(found := rows()) == 80
    assert all(row["context"].count(f"of {row['conversation_id']} ") == 2 for row in found)
    assert {row["memories"] for row in found} == {4}
