import json

import pytest

from memtrial.core.errors import InputError
from memtrial.core.records import Question
from memtrial.data.audit_cases import KINDS, load_cases, reword


def test_no_answer_of_the_bundled_set_is_its_reference():
    cases = load_cases("bundled").cases
    assert all(sum(case.kind == kind for case in cases) >= 40 for kind in KINDS)
    assert all(case.answer.lower() != case.question.reference.lower() for case in cases)


@pytest.mark.parametrize(
    ("question", "reference", "reworded"),
    [
        ("When?", "The Friday before 7 May 2023", "The Friday before May 7, 2023"),
        ("When?", "July 28, 2023", "28 July 2023"),
        ("When?", "Between 3 and 9 May 2023", None),
        ("How many dogs?", "Three dogs", "3 dogs"),
        ("How long?", "4 years", "four years"),
        ("How many?", "two hundred", None),
        ("Which one?", "One Piece", None),
        ("Which sports?", "golf, chess, judo", "judo, chess and golf"),
        ("In what order?", "golf, chess, judo", None),
        ("Where?", "Lyon, France", None),
        ("Does she?", "Yes, golf, often", None),
    ],
)
def test_a_reference_is_reworded_only_where_its_meaning_stays(question, reference, reworded):
    assert reword(Question("q", question, reference, "x")) == (reworded or reference)


ROW = {"question_id": "a", "question": "?", "golden_answer": 3, "generated_answer": "4"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist. Fetch https://"),
        ("{", "truncated"),
        ("{}", '"detailed_results" is missing'),
        (json.dumps({"detailed_results": {}}), "holds no answers"),
        (json.dumps({"detailed_results": {"c": [ROW]}}), 'c #1: "category" is missing'),
        (json.dumps({"detailed_results": {"c": [ROW | {"category": 1}] * 2}}), "is repeated"),
    ],
    ids=range(6),
)
def test_a_wrong_file_is_refused_by_name(tmp_path, content, message):
    if content:
        (tmp_path / "wrong-vague.json").write_text(content)
    with pytest.raises(InputError, match=f"wrong-vague.json.*{message}"):
        load_cases(str(tmp_path))
