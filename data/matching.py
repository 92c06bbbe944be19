"""Finding the questions that imported rows mean, when the rows have no ids."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from ..core.errors import InputError
from ..core.records import Question
from .imported import Entry, Unnamed
from .io.fields import field_name, quoted


def match_questions(
    rows: Sequence[Unnamed], questions: Mapping[str, Sequence[Question]], selected: Collection[str]
) -> dict[tuple[int, str], Entry]:
    """The entries by run and question id. `questions` are all the dataset's, by conversation."""
    conversations = _conversations(rows, list(questions))
    groups: dict[tuple[int, str | None], list[Unnamed]] = defaultdict(list)
    for row in rows:
        groups[row.run, conversations.get(row.conversation)].append(row)
    everything = [question for each in questions.values() for question in each]
    return {
        (run, question_id): row.entry
        for (run, name), group in groups.items()
        for row, question_id in _match(
            group, questions[name] if name else everything, selected, name
        )
    }


def _conversations(rows: Sequence[Unnamed], ids: list[str]) -> dict[str, str]:
    """What the file calls each conversation: all by their ids, or all by position, from 0."""
    places = {row.conversation: row.entry.place for row in reversed(rows)}
    if set(places) == {""}:
        return {}
    # The keys of a JSON object have lost their case and punctuation.
    by_key = {field_name(id): id for id in ids}
    for known in ({id: id for id in ids}, by_key if len(by_key) == len(ids) else {}):
        if all(name in known for name in places):
            return known
    found: dict[str, str] = {}
    for name, place in places.items():
        number = re.fullmatch(r"\D*(\d{1,9})", name)
        if not number or int(number[1]) >= len(ids):
            if name in ids or name in by_key:
                continue
            raise InputError(
                f"{place}: the dataset has no conversation {quoted(name)}. Name each by its id, "
                f"such as {quoted(ids[0])}, or each by its position, from 0 to {len(ids) - 1}."
            )
        found[name] = ids[int(number[1])]
    if len(set(found.values())) < len(places):
        raise InputError(
            f"{rows[0].entry.place}: the rows name their conversations in more than one way. "
            "Name each by its id, or each by its position, from 0."
        )
    return found


def _match(
    rows: list[Unnamed], questions: Sequence[Question], selected: Collection[str], name: str | None
) -> Iterator[tuple[Unnamed, str]]:
    """Rows find their question by its text, and by their order where the text is repeated."""
    where = f"the conversation {quoted(name)}" if name else "the dataset"
    asked, given = defaultdict(list), defaultdict(list)
    for position, question in enumerate(questions):
        asked[_plain(question.text)].append(position)
    for number, row in enumerate(rows):
        if _plain(row.question) not in asked:
            raise InputError(
                f"{row.entry.place}: {where} has no question {quoted(row.question)}. "
                'Check --dataset, or give each row its "question_id".'
            )
        given[_plain(row.question)].append(number)
    positions: dict[int, int] = {}
    for text, numbers in given.items():
        row, alike = rows[numbers[-1]], asked[text]
        # Other harnesses often leave out the unanswerable questions.
        answerable = [each for each in alike if not questions[each].unanswerable]
        chosen = [each for each in alike if questions[each].id in selected]
        fits = {tuple(each) for each in (alike, answerable, chosen) if len(each) == len(numbers)}
        if len(fits) != 1:
            raise InputError(
                f"{row.entry.place}: {quoted(row.question)} is in {len(numbers)} of the rows and "
                f'{len(alike)} of the questions of {where}. Give each row its "question_id".'
            )
        positions.update(zip(numbers, fits.pop(), strict=True))
    in_order = all(a < b for a, b in pairwise(positions[n] for n in range(len(rows))))
    for number, row in enumerate(rows):
        if not in_order and len(asked[_plain(row.question)]) > 1:
            raise InputError(
                f"{row.entry.place}: {where} asks {quoted(row.question)} more than once, and the "
                'rows are in another order than its questions. Give each row its "question_id".'
            )
        yield row, questions[positions[number]].id


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
