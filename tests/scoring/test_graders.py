"""The graders of BEAM, PersonaMem and HaluMem, on single answers."""

import gzip
import json
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memtrial import InputError
from memtrial.core.records import Prompt, Question
from memtrial.scoring.graders import GRADERS, Answer, chosen_letter
from memtrial.scoring.metrics import tau_norm

EVENTS = Question("q", "In which order?", "", "event_ordering", rubric=("A", "B", "C"))
CHOICE = Question("q", "Which?", "(c) Tea", "any", choices=("Milk", "Rum", "Tea", "Gin"))


class Judging:
    def __init__(self, has_letter_rule=False):
        self.has_letter_rule = has_letter_rule

    def fill(self, name, question, reference, prediction):
        return Prompt(json.dumps([name, reference, prediction]))


def graded(name, question, text, judge, **judging):
    grader, answer = GRADERS[name](name, Judging(**judging)), Answer(text)
    asked = grader.requests(question, answer).items()
    parts = {part: grader.read(question, part, judge(*json.loads(p.user))) for part, p in asked}
    return grader.score(question, answer, parts)


def by_letter(name, item, text):
    return '{"score": 0.5}' if name == "judge" else "**YES**" if item in text else "NO"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        *[("ABC", 1), ("CBA", 0), ("ACB", 0.666667), ("AC", 0.666667), ("A", 0.908248)],
        *[("x", 0.146447), ("xyz", 0.125), ("xABC", 0.5), ("A_B_C", 0.833333)],
    ],
)
def test_event_order_gives_the_official_tau_norm_with_the_rubrics_mean_beside_it(lines, expected):
    text = "\n".join("" if letter == "_" else f"then {letter}" for letter in lines)
    score = graded("tau_norm", EVENTS, text, by_letter)
    assert score.value == pytest.approx(expected, abs=1e-6)
    assert score.figures == {"rubric_mean": 0.5}


@pytest.mark.parametrize(
    "layout",
    [
        *("1. {}\n\n2. {}\n\n3. {}", "In order:\n- {}\n- {}\n- {}\nThat is all.", "{}, {}, {}"),
        *("First {}, then {} and at last {}.", "{}. Next {}. Next {}.", "{} -> {} -> {}"),
        *("Here:\r\n{}; {}\r\n{}", "(1) {} (2) {} (3) {}", "{}，{}，{}。", "{} before {} then {}"),
        "It ends with C:\n**1.** {}\n**2.** {}\n**3.** {}",
        *("{2} came after {1} after {0}.", "Before {1}, {0}. Then {2}."),
        *(
            "{0}, then {2} soon after {1}",
            "Soon after {}, {}; after that, {}.",
            "{} and after it {}; {}",
        ),
    ],
)
def test_the_order_of_events_scores_the_same_in_any_layout(layout):
    for order, expected in {"ABC": 1, "ACB": 2 / 3, "CBA": 0, "AxC": 1 / 3, "Axy": 0}.items():
        score = graded("event_order", EVENTS, layout.format(*order), by_letter)
        assert score.value == pytest.approx(expected), order


def test_a_line_stands_for_the_first_item_that_is_still_unused():
    assert graded("tau_norm", EVENTS, "ABC\nABC\nABC", by_letter).value == 1
    assert graded("tau_norm", EVENTS, "BC\nAB\nC", by_letter).value == pytest.approx(2 / 3)


def test_a_plan_counts_a_call_for_each_item_and_each_likely_pair():
    grader = GRADERS["tau_norm"]("tau_norm", Judging())
    assert len(grader.requests(EVENTS, grader.likely_answer(EVENTS))) == 3 + 3 * 3


@given(*[st.lists(st.sampled_from(["A", "B", "C", ""]), min_size=1, max_size=6)] * 2)
def test_tau_norm_is_always_a_number_from_0_to_1(wanted, lines):
    assert 0 <= tau_norm(wanted, lines) <= 1 and tau_norm(wanted, wanted) == 1


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ('{"score": 0.5, "reason": "Half."}', 0.5),
        ('```json\n{\n  "reason": "Fine.",\n  "score": "1.0"\n}\n```', 1),
        ('{"score": 0, "reason": "It ends with \\"score\\": 1, and score: 1."}', 0),
        ('<think>"score": 1</think>{"score": 0}', 0),
        ("{'score': 1.0, 'reason': 'Yes'}", 1),
        ('{"score": 1.0, "explanation": "It gives the final score: 3-1, as required."}', 1),
        ('{"notes": ["score: 1", "it\'s score: 2"], "Why": "score: 1", "score": 0.5}', 0.5),
        ("{'comment': 'Its score: 1', 'score': 0}", 0),
        ("**Score:** 0.5", 0.5),
        ("1", 1),
        *[(text, None) for text in ("", "CORRECT", '{"score": null}', '{"score": 7}')],
        *[(f"score: {text}", None) for text in ("0.5 or 1", "1/10", "0,5", "-1", "1\nscore: 0")],
    ],
)
def test_a_rubric_items_score_is_read_only_if_it_is_clear(reply, value):
    assert GRADERS["rubric"]("rubric", Judging()).read(EVENTS, "item 1", reply) == value


@pytest.mark.parametrize(("size", "expected"), [("1m", 0.6408658), ("10m", 0.4860234)])
def test_mem0s_recorded_item_verdicts_give_its_mean_with_half_points(public_data, size, expected):
    path, means = public_data / f"beam/mem0_beam_{size}_results.json.gz", []
    for row in json.loads(gzip.decompress(path.read_bytes()))["evaluations"]:
        replies = map(json.dumps, row["cutoff_results"]["top_200"]["nugget_scores"])
        question = Question("q", "", "", "", rubric=tuple(row["rubric"]))
        means.append(graded("rubric", question, "", lambda *_, left=replies: next(left)).value)
    assert fmean(means) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        *[("(c)", 1), ("C", 1), ("(a) or (b)? <final_answer> (C) </final_answer>", 1)],
        *[("<final_answer>(a)<final_answer>c", 1), ("(c) is best. <final_answer>", 1)],
        *[("(c), not b", 1), ("(c) fits. <final_answer>b", 1), ("(c) or (d)", 0)],
        *[("c is a good one", 0), ("(c) is poor. <final_answer>(b)", 0), ("Tea", 0), ("", 0)],
    ],
)
def test_the_official_letter_rule(reply, right):
    assert graded("choice", CHOICE, reply, None, has_letter_rule=True).value == right


CHOSEN = {
    "a": [
        "A",
        "a.",
        "A is best.",
        "Answer: A",
        "A) Milk",
        "milk",
        "I'd go with A, as it's a treat.",
    ],
    "b": ["B is a better fit.", "Reply (b) fits best. <final_answer>", "**B**", "Option B", "[b]"],
    "c": [
        *("I weighed (a) first.\n<final_answer>C", "<final_answer> (C) </final_answer>"),
        *("(c), not (b)", "(a) is wrong. (c) fits.", "<final_answer>(c) Tea, since (a) is dull"),
        *("(a) is dull and (b) is strong, so the answer is (c).", "I don't recall, but (c)."),
        *("Answer: (a). On reflection, my final answer is (c).", "c is a good one", "(c) or (c)"),
    ],
    None: [
        *("I don't have a record of that.", "I'd rather not guess.", "A hard one.", "", "(e)"),
        *("That is a mystery.", "(c) or (d)", "<final_answer>(a), or maybe (b)", "A, B, C or D"),
        *("I can't tell whether the answer is (a).", "(a) fits. <final_answer>I don't know"),
        *("No note on vitamin C.", "N/A", "<final_answer>N/A", "Answer: a guess won't help"),
        *("A or B", "(a) Milk\n(b) Rum\n(c) Tea", "D.C. is not mentioned.", "Not (a).", "A and B"),
    ],
}


@pytest.mark.parametrize("letter", CHOSEN)
def test_the_choice_that_was_made_is_read_and_a_refusal_is_none(letter):
    assert [r for r in CHOSEN[letter] if chosen_letter(CHOICE.choices, r) != letter] == []
    assert {graded("choice", CHOICE, r, None).value for r in CHOSEN[letter]} == {letter == "c"}


def test_the_letter_rule_refuses_a_question_without_choices():
    with pytest.raises(InputError, match="no choice that is its answer"):
        graded("choice", EVENTS, "(a)", None)


@pytest.mark.parametrize(
    ("word", "expected"),
    [("Correct", (1, 0, 0)), ("Hallucination", (0, 1, 0)), ("omission", (0, 0, 1))],
)
def test_each_of_three_verdicts_has_its_own_figure(word, expected):
    reply = f'```json\n{{"reasoning": "Not Correct.", "evaluation_result": "{word}"}}\n```'
    score = graded("three_way", CHOICE, "Tea", lambda *_: reply)
    assert (score.value, score.figures["hallucinated"], score.figures["omitted"]) == expected


@pytest.mark.parametrize("said", ["Correct | Hallucination | Omission", "Incorrect", "Other", ""])
def test_any_other_word_is_no_verdict(said):
    reply = json.dumps({"evaluation_result": said})
    assert GRADERS["three_way"]("three_way", Judging()).read(CHOICE, "", reply) is None
