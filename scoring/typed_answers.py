"""Reading an answer without a judge: as a choice, a name, a number, a date or a set.

One that offers several values is wrong.
"""

import re
from collections.abc import Iterator, Sequence, Set
from datetime import date
from itertools import pairwise
from string import ascii_lowercase

import regex

from ..core.context import MONTHS
from ..core.records import Question
from ..core.words import STOP_WORDS
from .metrics import same_answer

_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in MONTHS)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\b(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)",
        rf"\b{_DAY} (?:of )?(?P<month>{_MONTH})\b\.?(?:,? (?P<year>\d{{4}}))?",
        rf"\b(?P<month>{_MONTH})\.? {_DAY}\b(?:,? (?P<year>\d{{4}}))?",
    )
]
_OTHER_TIMES = re.compile(rf"\b(?:{_MONTH}),? \d{{4}}\b|\b\d\d?:\d\d\b", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
_COUNTS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBER_WORDS = {word: n for n, word in enumerate(_COUNTS)} | {"once": 1, "twice": 2, "thrice": 3}
_WORD = re.compile(r"[^\W\d_]+")
_DOUBT = re.compile(r"\b(?:or|either|not|no longer|never|neither)\b|n['’]t\b", re.IGNORECASE)
_DECLINES = re.compile(
    r"\b(?:no|not|never|unknown|cannot|unable|forg[eo]t(?:ten)?)\b|n['’]t\b", re.IGNORECASE
)
# A capital marks a name, except where it opens a sentence that goes on.
_OPENING = re.compile(r"(?:^|(?<=[.!?\n]))\W*[A-Z]\w*(?=:| (?!and\b)[a-z])")
_TITLES = {"dr", "mr", "mrs", "ms"}
_NO_NAMES = STOP_WORDS | _TITLES | {"yes", "now", "since", "currently", "sorry", "unknown"}

_FINAL_ANSWER = "<final_answer>"
# A letter in brackets, or one that begins a line or is called a choice, and is no English word.
_LETTER = regex.compile(
    r"""(?<!\w)[(\[](?P<letter>[a-z])[)\]]
    | (?<=(?:^|[:>]|\b(?:option|choice|reply|letter|answer\ is|choose|pick|go\ with|or|and))
        [\s*"`]*)
        \b(?P<letter>(?![ai]\ (?!(?:is|or|and|fits|seems|because)\b))[a-z])
        (?![\w'’]|[-./]\w)""",
    regex.VERBOSE | regex.IGNORECASE | regex.MULTILINE,
)
_DECIDES = re.compile(r"(answer|choice|choose|pick|go with|best)(\W+(is|would be|option))*\W*$")
_RULED_OUT = re.compile(
    r"(\b(not|cannot|unable|neither|nor|unlike|than|whether)|n['’]t)\b[^,.;:\n]*$"
)
_IS_WRONG = re.compile(r"\W*((is|does|would)(n['’]t| not)|is (wrong|incorrect|poor))")
_HEDGE = re.compile(r"\W*((or|and|maybe|perhaps|possibly|option)\W+)*")


def chosen_letter(choices: Sequence[str], reply: str) -> str | None:
    """The letter that a reply decides on last, or else the only one that it names or spells out.

    Only what follows the last marker counts, if anything does. A refusal or a hedge gives None.
    """
    head, marker, tail = reply.lower().replace("</final_answer>", "").rpartition(_FINAL_ANSWER)
    said = tail if re.search(r"\w", tail) else head
    text = f"answer: {said}" if marker and said is tail else said
    offered = dict(zip(ascii_lowercase, choices, strict=False))
    named = [
        found
        for found in _LETTER.finditer(text)
        if found["letter"] in offered
        and not _RULED_OUT.search(text[: found.start()][-80:])
        and not _IS_WRONG.match(text, found.end())
    ]
    for found, following in reversed(list(pairwise([*named, None]))):
        if found and _DECIDES.search(text[: found.start()][-80:]):
            rival = following if following and following["letter"] != found["letter"] else None
            is_hedged = rival and _HEDGE.fullmatch(text, found.end(), rival.start())
            return None if is_hedged else str(found["letter"])
    letters = {str(found["letter"]) for found in named}
    letters = letters or {letter for letter, each in offered.items() if same_answer(each, said)}
    return letters.pop() if len(letters) == 1 else None


def passes_letter_rule(choices: Sequence[str], reply: str, right: str) -> bool:
    """PersonaMem's rule: the letters in parentheses or else those that stand alone, as "a" does."""
    offered = ascii_lowercase[: len(choices)]
    return any(
        set(re.findall(rf"\(([{offered}])\)", text) or re.findall(rf"\b[{offered}]\b", text))
        == {right}
        for text in (reply.rpartition(_FINAL_ANSWER)[2].lower(), reply.lower())
    )


def is_right(question: Question, answer: str) -> bool:
    """Whether the answer gives the reference's values and no other of their type.

    For a question that must be declined, it has to decline and name no value.
    """
    given = _values_in(question, answer)
    if question.unanswerable:
        return bool(_DECLINES.search(answer)) and not given
    if not given or _DOUBT.search(answer):
        return False
    if question.graded_as == "date":
        return any(given == _dates_in(each)[0] for each in question.references)
    if question.graded_as == "number":
        return any(given == _numbers_in(each) for each in question.references)
    return any(given == _words(r) - _NO_NAMES - _words(question.text) for r in question.references)


def what_is_read(question: Question, answer: str) -> Iterator[str]:
    """What `is_right` finds in an answer, in sentences."""
    values = ("no whole date" if v is None else str(v) for v in _values_in(question, answer))
    listed = ", ".join(sorted(each.removesuffix(".0") for each in values)) or "nothing"
    if question.unanswerable:
        declines = "declines" if _DECLINES.search(answer) else "does not decline"
        yield f"It must decline and name no value. It {declines}, and names: {listed}."
    else:
        yield f"Read as a {question.graded_as or 'name'}, it gives: {listed}."
        if doubt := _DOUBT.search(answer):
            yield f'It hedges or denies ("{doubt[0]}"), which makes it wrong.'


def _values_in(question: Question, answer: str) -> Set[object]:
    """Those of the question's type or, if it must be declined, any name or number."""
    dates, rest = _dates_in(answer)
    numbers = _numbers_in(rest) - _numbers_in(_dates_in(question.text)[1])
    if question.unanswerable:
        return {*_names_in(rest, question), *numbers - {1}}
    if question.graded_as == "date":
        return dates
    return numbers if question.graded_as == "number" else _names_in(rest, question)


def _dates_in(text: str) -> tuple[set[date | None], str]:
    """The days in a text, with None for one that lacks a year or can't be, and the rest of it."""
    days: set[date | None] = set()
    for pattern in _DATES:
        for found in pattern.finditer(text):
            month = found["month"][:3].title()
            number = [name[:3] for name in MONTHS].index(month) + 1 if month.isalpha() else month
            try:
                days.add(date(int(found["year"] or 0), int(number), int(found["day"])))
            except ValueError:
                days.add(None)
        text = pattern.sub(" ", text)
    return days, _OTHER_TIMES.sub(" ", text)


def _numbers_in(text: str) -> set[float]:
    """Those in digits or, if there are none, those in words. Of a sum, only the result counts."""
    digits = _NUMBER.findall(text.rpartition("=")[2] if "+" in text else text)
    spelt = {_NUMBER_WORDS[word] for word in _words(text) & _NUMBER_WORDS.keys()}
    return {float(each.replace(",", "")) for each in digits} or set(spelt)


def _names_in(text: str, question: Question) -> set[str]:
    """The words that are known values, that have a capital, or that stand alone in a list."""
    references = () if question.unanswerable else question.references
    known = _words(text) & _words(" ".join((*references, *question.outdated_values)))
    items = (_WORD.findall(item) for item in re.split(r"[,;/\n]|\band\b", text))
    alone = [item[0] for item in items if len(item) == 1]
    capitals = [word for word in _WORD.findall(_OPENING.sub(" ", text)) if word[0].isupper()]
    named = known | _words(" ".join(alone + capitals))
    return named - _NO_NAMES - _words(" ".join((*MONTHS, question.text)))


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
