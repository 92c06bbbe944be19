"""Which conversations and questions of a dataset a spec selects, in which order and groups."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from ...core.computing import grouped
from ...core.context import as_memories, count_tokens, render
from ...core.digest import digest
from ...core.errors import InputError, suggest
from ...core.metadata import DatasetInfo, Metadata, Settling
from ...core.records import Conversation, Question
from ...core.rows import QuestionRow
from ...core.spec import Spec
from ...data.datasets import Dataset
from ...data.datasets.dataset import history_until
from ...scoring.leaderboard import plan_looks
from ..attempt.blinding import speakers_of

# Conversations with few questions share a task, while enough groups remain to run side by side.
GROUP_QUESTIONS = 25
FEWEST_GROUPS = 20
MOST_CHARACTERS_KEPT = 8_000_000


class Selection(NamedTuple):
    dataset: DatasetInfo
    # They get their positions and groups when they are `arranged`.
    questions: list[QuestionRow]
    # The selected conversations, so that they are read only once. Empty if they are large.
    kept: list[Conversation]


def select(dataset: Dataset, spec: Spec, counts: Callable[[Question], bool]) -> Selection:
    """Read the whole dataset once, so that a fault in it shows before anything is spent."""
    roll_ups = {each.name: each for each in dataset.benchmark.roll_ups}

    def is_wanted(question: Question) -> bool:
        named = (roll_ups[name] for name in spec.categories if name in roll_ups)
        in_roll_up = any(each.includes(question.category, question.unanswerable) for each in named)
        is_chosen = not spec.categories or question.category in spec.categories or in_roll_up
        return is_chosen and counts(question)

    rows: list[QuestionRow] = []
    kept: list[Conversation] = []
    categories: Counter[str] = Counter()
    conversations = size = 0
    for conversation in dataset.conversations(need_history=not all(s.given for s in spec.systems)):
        place = conversations - spec.offset
        conversations += 1
        categories.update(question.category for question in conversation.questions)
        if place < 0 or (spec.limit and place >= spec.limit):
            continue
        if wanted := list(filter(is_wanted, conversation.questions)):
            rows += _rows(conversation, sample(wanted, spec.questions, spec.seed))
            size += sum(len(turn.text) for each in conversation.sessions for turn in each.turns)
            kept.append(conversation)
            if size > MOST_CHARACTERS_KEPT:
                kept.clear()
    for category in (*(name for name in spec.categories if name not in roll_ups), *spec.metrics):
        if category not in categories:
            hint = suggest(category, categories) or f" It has: {', '.join(sorted(categories))}."
            raise InputError(f'{dataset.name} has no category "{category}".{hint}')
    if not rows:
        raise InputError(
            f"No question is selected from {dataset.name} ({conversations} conversations). "
            "Check the offset, the categories and the protocol."
        )
    info = DatasetInfo(
        name=dataset.name,
        format=dataset.format,
        sha256=dataset.sha256,
        conversations=conversations,
        questions=categories.total(),
        note=dataset.note,
        benchmark=dataset.benchmark_name,
        has_zones=dataset.dates.has_zones,
    )
    return Selection(info, rows, kept)


def sample(questions: Sequence[Question], size: int | None, seed: int) -> list[Question]:
    """Each category in proportion and, if there is room, at least once; in the dataset's order."""
    shuffled = sorted(questions, key=lambda question: digest(seed, question.id))
    # Adams's apportionment: a category's next question is due at the share it already has.
    due = {
        question.id: (taken / len(members), -len(members), digest(seed, question.id))
        for members in grouped(shuffled, lambda question: question.category).values()
        for taken, question in enumerate(members)
    }
    chosen = set(sorted(due, key=due.__getitem__)[:size])
    return [question for question in questions if question.id in chosen]


def _rows(conversation: Conversation, questions: Sequence[Question]) -> Iterator[QuestionRow]:
    lines = {memory.source_ids[0]: render(memory) for memory in as_memories(conversation.sessions)}
    for after, asked in groupby(questions, lambda question: question.after):
        history = history_until(conversation, after)
        text = [lines[turn.id] for session in history.sessions for turn in session.turns]
        tokens, speakers = count_tokens("\n".join(text)), speakers_of(history)
        for question in asked:
            yield QuestionRow.of(
                question,
                position=0,
                group_id="",
                conversation_id=conversation.id,
                evidence=[lines[turn] for turn in question.evidence],
                speakers=speakers,
                last_date=max((each.date for each in history.sessions if each.date), default=None),
                history_tokens=tokens,
                history_turns=len(text),
                person=conversation.person,
                length=conversation.length,
            )


def arranged(rows: list[QuestionRow], metadata: Metadata) -> list[QuestionRow]:
    """A selection in the trial's order and groups. Notes the looks of `until_settled`."""
    if not metadata.spec.until_settled:
        return _grouped(rows, set(metadata.groups or group_starts(rows)))
    own = grouped(rows, lambda row: row.conversation_id)
    order = sorted(own, key=lambda id: digest("order", metadata.spec.seed, id))
    settling = metadata.settling = metadata.settling or Settling(looks=plan_looks(len(order)))
    size = len(order) // len(group_starts(rows))
    # No group reaches across a look.
    starts = {*order[::size], *(order[look] for look in settling.looks[:-1])}
    taken = order[: settling.looks[settling.reached]] if settling.outcome else order
    return _grouped([row for id in taken for row in own[id]], starts)


def group_starts(rows: Sequence[QuestionRow]) -> list[str]:
    """The first conversation of each group."""
    sizes = Counter(row.conversation_id for row in rows)
    most = max(1, len(sizes) // FEWEST_GROUPS)
    starts, members, questions = [], most, 0
    for conversation, size in sizes.items():
        if members >= most or questions >= GROUP_QUESTIONS:
            starts.append(conversation)
            members = questions = 0
        members, questions = members + 1, questions + size
    return starts


def _grouped(rows: Sequence[QuestionRow], starts: Collection[str]) -> list[QuestionRow]:
    """A group is named after its first conversation."""
    name, placed = "", []
    for position, row in enumerate(rows):
        name = row.conversation_id if row.conversation_id in starts or not name else name
        placed.append(replace(row, position=position, group_id=name))
    return placed
