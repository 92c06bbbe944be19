"""BEAM: conversations of up to ten million tokens, and questions that are scored by a rubric."""

from collections.abc import Iterator
from dataclasses import replace

from ....core.records import ChatSession, Conversation, Question, Turn
from ...io.dates import Dates
from ...io.fields import Row
from ...literals import read_literal
from ...speakers import role_and_text
from ..benchmark import ANSWERABLE, OVERALL, Benchmark, Layout, Source
from . import files

# Each ability has its own name for the reference.
_REFERENCE = ("answer", "ideal_response", "ideal_answer", "ideal_summary", "expected_compliance")


def _conversation(record: Row, dates: Dates) -> Conversation:
    name = record.id("conversation_id")
    sessions = tuple(
        _session(f"batch-{number}", messages, dates)
        for number, messages in enumerate(_batches(record.items("chat"), record), 1)
    )
    abilities = read_literal(record, "probing_questions")
    if not isinstance(abilities, Row):
        raise record.error('"probing_questions" must hold a list of questions for each ability.')
    asked = [(each, row) for each in sorted(abilities.fields) for row in abilities.rows(each)]
    questions = (_question(f"{name}:{n}", *each) for n, each in enumerate(asked))
    return Conversation(name, sessions, tuple(questions))


def _batches(chat: list[object], record: Row) -> Iterator[list[Row]]:
    """The messages of each session. The largest size groups its sessions under `plan-N`."""
    for batch in chat:
        if not isinstance(batch, Row):
            yield record.as_rows(batch, "chat")
        elif plans := [name for name in batch.fields if name.startswith("plan_")]:
            yield from (each for name in plans for each in _batches(batch.items(name), batch))
        else:
            batch.require("turns")
            yield [row for turn in batch.items("turns") for row in batch.as_rows(turn, "turns")]


def _session(name: str, messages: list[Row], dates: Dates) -> ChatSession:
    """One message of a session carries its date."""
    anchors = (dates.read(row, "time_anchor") for row in messages)
    return ChatSession(name, next(filter(None, anchors), None), tuple(map(_turn, messages)))


def _turn(row: Row) -> Turn:
    role, text = role_and_text(row)
    return Turn(row.id("id"), role, text, "assistant" if role == "assistant" else "user")


def _question(name: str, ability: str, row: Row) -> Question:
    rubric = tuple(filter(None, row.texts("rubric")))
    if not rubric:
        raise row.error('"rubric" is missing or empty, and nothing else is scored.')
    return Question(
        name,
        row.text("question", required=True),
        "; ".join(row.texts(*_REFERENCE)) or "; ".join(rubric),
        ability,
        tuple(_cited(row.get("source_chat_ids"), row)),
        unanswerable=ability == "abstention",
        rubric=rubric,
    )


def _cited(value: object, row: Row) -> Iterator[str]:
    """Message ids come as a list, a list of lists, or an object of lists."""
    if isinstance(value, list | Row):
        for item in value if isinstance(value, list) else value.fields.values():
            yield from _cited(item, row)
    else:
        yield row.as_text(value, "source_chat_ids")


_HUB = "https://huggingface.co/datasets/Mohammadta"
_SMALL = f"{_HUB}/BEAM/resolve/3205395e897e7318c7b094ef4e6047b9b82dbb03/data"
_LARGE = f"{_HUB}/BEAM-10M/resolve/b5c972d2132e4b291049c257ee42cb82929be9c0/data"
BEAM = Benchmark(
    format="beam",
    marks=("probing_questions",),
    conversation=_conversation,
    layout=Layout(files.find, files.records),
    note="BEAM (Tavakoli et al., 2025), CC BY-SA 4.0.",
    datasets={
        "beam-100k": Source(
            "BEAM: 20 conversations of 100,000 tokens, 400 questions (5 MB download)",
            f"{_SMALL}/100K-00000-of-00001.parquet",
            "c0519be25907005ba873c927c50877471d550873039d96c041554d0075a78ace",
        ),
        "beam-500k": Source(
            "BEAM: 35 conversations of 500,000 tokens, 700 questions (34 MB download)",
            f"{_SMALL}/500K-00000-of-00001.parquet",
            "af05921c979355038e1761b7cde3d2dd713200dd3071b278de0200f6c7f30122",
        ),
        "beam-1m": Source(
            "BEAM: 35 conversations of a million tokens, 700 questions (66 MB download)",
            f"{_SMALL}/1M-00000-of-00001.parquet",
            "41b5acbbb55a586b1305514ef9d9fb03365d9b3331b598a1c2dd7603d93ef533",
        ),
        "beam-10m": Source(
            "BEAM: 10 conversations of ten million tokens, 200 questions (344 MB download)",
            f"{_LARGE}/10M-00000-of-00002.parquet",
            "31d96fd47ec56221d202e68792f26c00e49467dd4b36ee105c36ebd19ef78ad5",
            further={
                f"{_LARGE}/10M-00001-of-00002.parquet": (
                    "a4f13fe25af51d57405ae41008689c31d1421377f3efde56a024b441deb2ee65"
                )
            },
        ),
    },
    roll_ups=(OVERALL, replace(ANSWERABLE, shown=False)),
    headline=(OVERALL,),
    protocol="beam",
    keeps_order=True,
    unused=("*",),
)
