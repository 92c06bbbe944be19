"""Finding the questions that imported rows mean, and checking that they do mean them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from ..core.errors import InputError
from ..core.records import Question
from .imported import Entry, Unnamed, put
from .io.fields import field_name, quoted

# A shorter word is too often another word without one of its letters.
SHORTEST_MISSPELT = 8


def match_questions(
    rows: Sequence[Unnamed], questions: Mapping[str, Sequence[Question]], selected: Collection[str]
) -> dict[tuple[int, str], Entry]:
    """The entries by run and question id. `questions` are all the dataset's, by conversation."""
    conversations = _conversations(rows, list(questions))
    groups: dict[tuple[int, str | None], list[Unnamed]] = defaultdict(list)
    entries: dict[tuple[int, str], Entry] = {}
    for row in rows:
        name = conversations.get(row.conversation)
        if name is None or row.index is None:
            groups[row.run, name].append(row)
        elif row.index < len(questions[name]):
            put(entries, row.run, questions[name][row.index].id, row.entry)
        else:
            raise InputError(
                f"{row.entry.place}: the conversation {quoted(name)} has {len(questions[name])} "
                f"questions, and so none with the index {row.index}. Check --dataset."
            )
    everything = [question for each in questions.values() for question in each]
    for (run, name), group in groups.items():
        for row, id in _match(group, questions[name] if name else everything, selected, name):
            put(entries, run, id, row.entry)
    return entries


def mismatch(entry: Entry, question: Question) -> str | None:
    """What to say if the row repeats another question than the one that it was matched with."""
    if not entry.question or is_same_question(entry.question, question.text):
        return None
    return (
        f"{entry.place}: its question is {quoted(entry.question)}, but the dataset's "
        f"{quoted(question.id)} is {quoted(question.text)}."
    )


def is_same_question(one: str, other: str) -> bool:
    """Apart from case, spacing, punctuation, and one letter too many in one long word.

    LongMemEval's editions differ by such a letter.
    """
    words = [re.findall(r"\w+", _plain(text)) for text in (one, other)]
    if len(words[0]) != len(words[1]):
        return False
    if not (differing := [pair for pair in zip(*words, strict=True) if pair[0] != pair[1]]):
        return True
    short, long = sorted(differing[0], key=len)
    inside = (long[:n] + long[n + 1 :] for n in range(1, len(long) - 1))
    is_word = long.isalpha() and len(short) >= SHORTEST_MISSPELT
    return len(differing) == 1 and is_word and short in inside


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
        text = _plain(row.entry.question)
        spelt = [text] if text in asked else [t for t in asked if is_same_question(text, t)]
        if len(spelt) != 1:
            raise InputError(
                f"{row.entry.place}: {where} has no question {quoted(row.entry.question)}. "
                'Check --dataset, or give each row its "question_id".'
            )
        given[spelt[0]].append(number)
    positions: dict[int, int] = {}
    for text, numbers in given.items():
        row, alike = rows[numbers[-1]], asked[text]
        # Other harnesses often leave out the unanswerable questions.
        answerable = [each for each in alike if not questions[each].unanswerable]
        chosen = [each for each in alike if questions[each].id in selected]
        fits = {tuple(each) for each in (alike, answerable, chosen) if len(each) == len(numbers)}
        if len(fits) != 1:
            raise InputError(
                f"{row.entry.place}: {quoted(row.entry.question)} is in {len(numbers)} of the "
                f"rows and {len(alike)} of the questions of {where}. "
                'Give each row its "question_id".'
            )
        positions.update(zip(numbers, fits.pop(), strict=True))
    in_order = all(a < b for a, b in pairwise(positions[n] for n in range(len(rows))))
    for number, row in enumerate(rows):
        if not in_order and len(asked[_plain(questions[positions[number]].text)]) > 1:
            raise InputError(
                f"{row.entry.place}: {where} asks {quoted(row.entry.question)} more than once, "
                "and the rows are in another order than its questions. "
                'Give each row its "question_id".'
            )
        yield row, questions[positions[number]].id


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
