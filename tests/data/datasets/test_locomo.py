from collections import Counter
from datetime import datetime

import pytest

from memtrial.core.errors import InputError
from tests.data.samples import read, save


@pytest.fixture(scope="module")
def locomo(public_data):
    return read(public_data / "locomo10.json")


@pytest.fixture(scope="module")
def questions(locomo):
    return {question.id: question for each in locomo for question in each.questions}


def sample(**question):
    def turns(session):
        return [{"speaker": "Bo", "dia_id": f"D{session}:1", "text": "Hi", "blip_caption": "a dog"}]

    dialogue = {
        "speaker_a": "Ann",
        "speaker_b": "Bo",
        "session_10": turns(10),
        "session_2": turns(2),
    }
    dialogue |= {f"session_{n}_date_time": f"1:56 pm on {n} May, 2023" for n in (2, 10, 11)}
    qa = {"question": "What?", "category": 4, "evidence": []} | question
    return [{"sample_id": "s", "conversation": dialogue, "qa": [qa]}]


def test_sessions_are_in_order_with_their_dates_and_captions():
    [conversation] = read(save("l.json", sample(answer=2022, evidence=["D:10:01; D2:1", "D9:9"])))
    assert [each.date for each in conversation.sessions] == [
        datetime(2023, 5, day, 13, 56) for day in (2, 10)
    ]
    assert conversation.sessions[0].turns[0].text == "Hi [image: a dog]"
    [question] = conversation.questions
    assert (question.id, question.reference) == ("s:0", "2022")
    assert question.evidence == ("D10:1", "D2:1")


def test_the_trap_is_never_the_reference():
    [conversation] = read(save("l.json", sample(category=5.0, adversarial_answer="Yes")))
    assert (conversation.questions[0].reference, conversation.questions[0].unanswerable) == (
        "",
        True,
    )


def test_an_unknown_category_is_refused():
    with pytest.raises(InputError, match=r'l.json, line 2, record 1, qa #1: the category is "6"'):
        read(save("l.json", sample(category=6, answer="x")))


def test_the_published_file_is_read_whole(locomo, questions):
    sessions = [session for each in locomo for session in each.sessions]
    turns = [turn for session in sessions for turn in session.turns]
    assert (len(locomo), len(sessions), len(turns)) == (10, 272, 5882)
    assert sum("[image: " in turn.text for turn in turns) == 1226
    assert Counter(question.category for question in questions.values()) == {
        "multi_hop": 282,
        "temporal": 321,
        "open_domain": 96,
        "single_hop": 841,
        "adversarial": 446,
    }
    assert sum(bool(q.evidence) and not q.unanswerable for q in questions.values()) == 1536


def test_references_in_the_published_file(questions):
    assert [questions[f"conv-26:{n}"].reference for n in (1, 40, 167)] == ["2022", "2", "No"]
    assert sum(not question.reference for question in questions.values()) == 444


def test_mistyped_evidence_in_the_published_file_is_repaired_or_dropped(questions):
    assert questions["conv-26:37"].evidence == ("D8:6", "D9:17")
    assert questions["conv-49:31"].evidence == ("D9:1", "D4:4", "D4:6")
    assert "D11:26" in questions["conv-43:18"].evidence
    assert "D30:5" in questions["conv-50:69"].evidence
    assert questions["conv-50:5"].evidence.count("D4:5") == 1
    for name, entry in (("conv-42:88", "D"), ("conv-42:58", "D10:19"), ("conv-47:38", "D4:36")):
        assert entry not in questions[name].evidence
