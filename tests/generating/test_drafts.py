import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memtrial.core.records import ChatSession, Conversation, Turn
from memtrial.generating.drafts import CATEGORIES, read_draft, reject_duplicate
from memtrial.generating.passages import Passages

TEXTS = (
    "I don’t eat meat, and last spring I planted twelve apple trees behind the old barn.",
    "My brother Tom repairs church organs.",
    "我上个月搬到了成都，现在在一家医院工作。",
)


def passages(texts, window=3000):
    turns = (Turn(f"t{n}", "Ann", text) for n, text in enumerate(texts))
    sessions = tuple(ChatSession(turn.id, None, (turn,)) for turn in turns)
    return Passages(Conversation("c", sessions, ()), window)


def draft(question, answer, *quotes, category="single_hop"):
    reply = json.dumps({"question": question, "answer": answer, "quotes": quotes})
    return read_draft(
        category, f"<think>{{hm}}</think>Here: {reply}", passages(TEXTS).lines, {"ann"}
    )


@pytest.mark.parametrize(
    ("question", "answer", "quote", "reason"),
    [
        ("What is left out of Ann's diet?", "Meat", "i don't  eat MEAT.", None),
        ("What is Tom's trade?", "Organ repair", "Ann: My brother Tom repairs", None),
        ("How large is the orchard?", 12, "planted twelve apple trees", None),
        ("我住在哪个城市？", "成都", "搬到了成都", None),
        ("How large is the orchard?", 20, "planted twenty apple trees", "invented_quote"),
        ("How large is the orchard?", 12, "planted ... behind the old barn", "invented_quote"),
        ("What is Tom's trade?", "Organ repair", "Ann: My", "invented_quote"),
        ("What is Tom's trade?", "Organ repair", "...", "invented_quote"),
        ("What does Tom, who repairs organs, do?", "Repair organs", TEXTS[1], "leaked_answer"),
        ("我在成都住在哪里？", "成都", "搬到了成都", "leaked_answer"),
        ("Does Tom have a trade?", "Yes", TEXTS[1], "guessable"),
        ("When were apple trees behind the old barn put in?", "May", TEXTS[0], "copied_wording"),
        ("Behind which barn did Ann plant apples?", "The old one", TEXTS[0], "copied_wording"),
        ("What is Tom's trade?", None, TEXTS[1], "unreadable"),
        (None, None, "", "no_question"),
    ],
)
def test_a_draft_is_checked_against_the_log(question, answer, quote, reason):
    assert draft(question, answer, quote).reason == reason


def test_the_same_question_or_the_same_fact_is_a_duplicate():
    first = draft("What is Tom's trade?", "Organ repair", TEXTS[1])
    others = [
        draft("Tom's trade is what?", "He mends organs", TEXTS[1]),
        draft("How does my sibling earn a living?", "organ repair.", TEXTS[1]),
        draft("What is my sibling called?", "Tom", TEXTS[1]),
    ]
    for other in others:
        reject_duplicate(other, [first])
    assert [other.reason for other in others] == ["duplicate", "duplicate", None]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.sampled_from(TEXTS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("quote"), inner),
    max_leaves=5,
)


@given(st.sampled_from(CATEGORIES), VALUES, VALUES, VALUES, st.integers(1, 400))
def test_whatever_a_writer_replies_a_kept_draft_has_evidence(
    category, question, answer, quotes, end
):
    reply = json.dumps({"question": question, "answer": answer, "quotes": quotes})[:end]
    read = read_draft(category, reply, passages(TEXTS).lines, set())
    assert read.reason or (read.question and read.evidence and bool(read.answer) == read.answerable)


@given(st.lists(st.lists(st.sampled_from(["word ", "End. ", "成都" * 40, "x" * 300]), min_size=1)))
def test_the_windows_hold_every_character_once_and_fit(turns):
    texts = ["".join(parts) for parts in turns]
    cut = passages(texts, window=400)
    shown = "".join(line.text for window in cut.windows for line in window.lines)
    assert shown.replace(" ", "") == "".join(texts).replace(" ", "")
    assert all(window.tokens <= 400 for window in cut.windows)
