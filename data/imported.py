"""Answers or contexts that were made elsewhere, and finding the questions that they belong to."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ..core.computing import grouped
from ..core.errors import InputError
from ..core.records import Question
from ..core.rows import ErrorType
from ..core.words import words
from .io.fields import field_name, quoted

# Harnesses name a question by its conversation and index: conv-26-q3, locomo_0_qa3, 1M_0_q3_name.
NUMBERED_ID = re.compile(r"(?P<conversation>.+)(?:[-_]qa?|:)(?P<index>\d{1,9})(?:_\D+)?")
# A shorter word is too often another word without one of its letters.
SHORTEST_MISSPELT = 8
_GIVE_IDS = 'Give each row its "question_id" in the dataset.'


@dataclass(frozen=True, slots=True, eq=False)
class ImportedRow:
    """One question in one run. `texts` is its answer, or the memories of its context.

    `question_id`, `question`, `conversation` and the question's `index` in that are the file's
    own, and empty if it does not say.
    """

    place: str
    run: int
    question_id: str
    question: str
    conversation: str
    index: int | None = None
    texts: tuple[str, ...] = ()
    score: float | None = None
    error_type: ErrorType | None = None
    error_message: str | None = None


def match_questions(
    rows: Sequence[ImportedRow], asked: Mapping[str, Sequence[Question]], selected: Collection[str]
) -> dict[tuple[int, str], ImportedRow]:
    """The rows by run and question id. `asked` are all the dataset's questions, by conversation.

    The rows' ids decide if they are all the dataset's, and otherwise their questions' texts do.
    """
    texts = {question.id: question.text for each in asked.values() for question in each}
    misfits = [row for row in rows if not _fits(row, texts.get(row.question_id))]
    found = {row: row.question_id for row in rows}
    if misfits:
        known = {_plain(text): words(text) for text in texts.values()}
        wording = {row: _wording(row, known, texts) for row in misfits}
        wording = {row: wording.get(row) or _plain(texts[row.question_id]) for row in rows}
        found = dict(_by_text(wording, asked, selected))
    matched: dict[tuple[int, str], ImportedRow] = {}
    for row in rows:
        if (first := matched.setdefault((row.run, found[row]), row)) is not row:
            raise InputError(
                f"{row.place}: the question {quoted(found[row])} is repeated in run {row.run} "
                f'(first at {first.place}). Remove one, or tell them apart with "run".'
            )
    return matched


def is_same_question(one: str, other: str) -> bool:
    """Apart from case, spacing, punctuation, and one letter too many in one long word.

    LongMemEval's editions differ by such a letter.
    """
    pairs = zip_longest(words(one).split(), words(other).split(), fillvalue="")
    if not (differing := [pair for pair in pairs if pair[0] != pair[1]]):
        return True
    short, long = sorted(differing[0], key=len)
    inside = (long[:n] + long[n + 1 :] for n in range(1, len(long) - 1))
    is_word = long.isalpha() and len(short) >= SHORTEST_MISSPELT
    return len(differing) == 1 and is_word and short in inside


def _fits(row: ImportedRow, text: str | None) -> bool:
    """Whether the row is about the question that has its id. It may hold that inside a prompt."""
    if text is None or not row.question:
        return text is not None
    return words(text) in words(row.question) or is_same_question(row.question, text)


def _wording(row: ImportedRow, known: Mapping[str, str], texts: Mapping[str, str]) -> str:
    """The row's question as the dataset spells it. `known` has the words of each spelling."""
    if (text := _plain(row.question)) in known:
        return text
    own = words(text)
    near = (each for each, theirs in known.items() if abs(len(theirs) - len(own)) <= 1)
    if len(alike := [each for each in near if text and is_same_question(text, each)]) == 1:
        return alike[0]
    id = row.question_id if row.question_id in texts else next(iter(texts))
    raise InputError(
        f"{row.place}: the dataset has no question {quoted(row.question or row.question_id)}. "
        f"Its {quoted(id)} is {quoted(texts[id])}. Check that --dataset is the one that was "
        'answered. If it is, give each row its "question_id" there, and leave "question" out.'
    )


def _by_text(
    wording: Mapping[ImportedRow, str],
    asked: Mapping[str, Sequence[Question]],
    selected: Collection[str],
) -> Iterator[tuple[ImportedRow, str]]:
    """Rows that name a conversation are matched within it, and the others in the whole dataset."""
    groups = grouped(wording, lambda row: (row.run, row.conversation))
    held = {id: Counter(_plain(question.text) for question in each) for id, each in asked.items()}
    meant = _conversations_named({name for _, name in groups}, list(asked))
    within: dict[tuple[int, str | None], dict[ImportedRow, str]] = defaultdict(dict)
    for (run, name), rows in groups.items():
        # Where only one conversation has all of a group's questions, its name does not matter.
        texts = Counter(wording[row] for row in rows)
        fitting = [id for id in asked if all(held[id][text] >= n for text, n in texts.items())]
        id = fitting[0] if len(fitting) == 1 else meant[name] if meant[name] in fitting else None
        within[run, id] |= {row: wording[row] for row in sorted(rows, key=lambda r: r.index or 0)}
    everything = [question for each in asked.values() for question in each]
    for (_, id), own in within.items():
        yield from _in_order(own, asked[id] if id else everything, selected)


def _conversations_named(names: set[str], ids: list[str]) -> dict[str, str | None]:
    """A file names its conversations all by their ids, or all by their positions, from 0."""
    # The keys of a JSON object have lost their case and punctuation.
    by_key = {field_name(id): id for id in ids}
    if all(field_name(name) in by_key for name in names):
        return {name: name if name in ids else by_key[field_name(name)] for name in names}
    by_position = {str(position): id for position, id in enumerate(ids)}
    return {name: by_position.get(re.split(r"\D", name)[-1]) for name in names}


def _in_order(
    wording: Mapping[ImportedRow, str], questions: Sequence[Question], selected: Collection[str]
) -> Iterator[tuple[ImportedRow, str]]:
    """Rows find their question by its text, and by their order where the text is repeated."""
    asked = grouped(range(len(questions)), lambda position: _plain(questions[position].text))
    positions: dict[ImportedRow, int] = {}
    for text, rows in grouped(wording, wording.__getitem__).items():
        alike = asked.get(text, [])
        # Other harnesses often leave out the unanswerable questions.
        answerable = [each for each in alike if not questions[each].unanswerable]
        chosen = [each for each in alike if questions[each].id in selected]
        numbered = [each for each in alike if each in {row.index for row in rows}]
        fits = {tuple(s) for s in (alike, answerable, chosen, numbered) if len(s) == len(rows)}
        if len(fits) != 1:
            raise InputError(
                f"{rows[-1].place}: {quoted(rows[-1].question or text)} is in {len(rows)} of the "
                f"rows and {len(alike)} of the questions. {_GIVE_IDS}"
            )
        positions.update(zip(rows, fits.pop(), strict=True))
    order = [positions[row] for row in wording]
    for row, text in wording.items():
        if len(asked[text]) > 1 and order != sorted(order):
            raise InputError(
                f"{row.place}: the dataset asks {quoted(row.question or text)} more than once, "
                f"and the rows are in another order than its questions. {_GIVE_IDS}"
            )
        yield row, questions[positions[row]].id


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
