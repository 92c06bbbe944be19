import json
from datetime import datetime
from pathlib import Path

import pytest

from memtrial.core.errors import InputError
from memtrial.core.records import Turn
from memtrial.data.datasets import open_dataset
from memtrial.scoring.metrics import fama
from tests.data.samples import memora_folder

QUESTIONS = "weekly/baker/evaluation_questions_baker.json"
SESSION = "weekly/baker/conversations/session_0002.json"


def read(path="weekly"):
    return list(open_dataset(path).conversations())


def test_a_persona_is_a_conversation_whose_marked_turns_are_the_evidence():
    memora_folder("vet")
    baker, vet = read(memora_folder())
    assert read("weekly/vet") == [vet]
    assert baker.sessions[1].turns == (
        Turn("D2:1", "assistant", "Hello 2", "assistant"),
        Turn("D2:2", "user", "I moved to Porto"),
    )
    assert [(each.id, each.category, each.evidence) for each in baker.questions] == [
        ("baker:KEY_town", "remembering", ("D2:2",)),
        ("baker:KEY_motto", "reasoning", ("D3:2",)),
        ("baker:KEY_drink", "recommending", ()),
    ]
    town = baker.questions[0]
    assert (town.rubric, town.forgetting_checks) == (("KEY Porto?",), ("KEY Lyon?",))
    assert (town.date, town.superseded, town.forgotten) == (datetime(2025, 6, 7), (), ())


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (SESSION, None, None, 'evidence is in session "2"'),
        (QUESTIONS, None, None, "baker must have conversations"),
        (SESSION, "ai_agent", "narrator", '"speaker" is "narrator"'),
        (SESSION, '"conversation"', '"chat"', '"conversation" is missing'),
        (QUESTIONS, '"no"', '"yes"', "forgetting_absence with no"),
        (QUESTIONS, '"evaluation"', '"grading"', "no memory_presence check"),
    ],
)
def test_a_damaged_persona_is_refused(file, old, new, message):
    memora_folder(), memora_folder("vet")
    if old:
        Path(file).write_text(Path(file).read_text().replace(old, new))
    else:
        Path(file).unlink()
    with pytest.raises(InputError, match=message):
        read()


def test_the_order_of_the_questions_does_not_depend_on_that_of_the_keys():
    before = list(open_dataset(memora_folder()).conversations())
    path = next(Path("weekly").rglob("evaluation_*"))
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    assert list(open_dataset("weekly").conversations()) == before


def test_the_folder_of_all_lengths_is_refused_with_one_to_name():
    memora_folder()
    with pytest.raises(InputError, match="Name one: weekly"):
        read(".")


@pytest.mark.parametrize(
    ("presence", "forgetting", "value"),
    [
        ([1, 0, 0], [], 1 / 3),
        ([1, 1], [1, 1], 1),
        ([1, 1, 1, 0], [0], 0.55),
        ([1], [1, 0, 0], 0.5),
        ([1, 0], [0, 0, 0], 0),
        ([0, 0], [1, 1], 0),
        ([], [1], 0),
        ([], [], 0),
    ],
)
def test_fama_takes_each_failed_forgetting_check_from_the_share_recalled(
    presence, forgetting, value
):
    assert fama(presence, forgetting) == pytest.approx(value)
