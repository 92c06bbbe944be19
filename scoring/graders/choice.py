"""The grader of multiple choice, by PersonaMem's letter rule. It needs no judge."""

import re
from collections.abc import Mapping
from string import ascii_lowercase

from ...core.errors import InputError
from ...core.records import Question
from .grader import Answer, Grader, Score

MARKER = "<final_answer>"


class Choice(Grader):
    """Right if the text after the last marker, or else the whole reply, names only that letter."""

    needs_judge = False

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        offered = ascii_lowercase[: len(question.choices)]
        right = {_right_letter(question)}
        texts = (answer.text.rpartition(MARKER)[2], answer.text)
        return Score(float(any(_letters(text, offered) == right for text in texts)))


def _letters(text: str, offered: str) -> set[str]:
    """Those in parentheses or, without any, those that stand alone, as the article "a" does."""
    text = text.lower()
    return set(re.findall(rf"\(([{offered}])\)", text) or re.findall(rf"\b[{offered}]\b", text))


def _right_letter(question: Question) -> str:
    for letter, choice in zip(ascii_lowercase, question.choices, strict=False):
        if question.reference in (choice, f"({letter}) {choice}"):
            return letter
    raise InputError(
        f'The question "{question.id}" has no choice that is its answer, so "choice" cannot score '
        "it. Choose another protocol or metric."
    )
