"""LongMemEval (Wu et al., 2025). Each question has a history of its own."""

from collections import Counter

from ...core.records import ChatSession, Conversation, Question, Turn
from ..io.dates import Dates
from ..io.fields import InputRow
from .benchmark import ANSWERABLE_UNSHOWN, OVERALL, Benchmark, RollUp


def _conversation(record: InputRow, dates: Dates) -> Conversation:
    name = record.id("question_id")
    histories = record.items("haystack_sessions")
    ids, written = record.texts("haystack_session_ids"), record.texts("haystack_dates")
    if not len(histories) == len(ids) == len(written):
        raise record.error(
            f"{len(histories)} haystack_sessions, but {len(ids)} haystack_session_ids "
            f"and {len(written)} haystack_dates."
        )
    sessions, evidence = [], []
    seen: Counter[str] = Counter()
    for own_id, date, history in zip(ids, written, histories, strict=True):
        # Some histories hold the same filler session twice, on different dates.
        seen[own_id] += 1
        session_id = own_id if seen[own_id] == 1 else f"{own_id}#{seen[own_id]}"
        turns = []
        for number, row in enumerate(record.as_rows(history, "haystack_sessions"), 1):
            row.require("content")
            role, text = row.text("role", required=True).lower(), row.text("content")
            turn_id = f"{session_id}:{number}"
            turns.append(Turn(turn_id, role, text, "assistant" if role == "assistant" else "user"))
            if row.flag("has_answer"):
                evidence.append(turn_id)
        sessions.append(ChatSession(session_id, dates.parse(date, record), tuple(turns)))
    answer, *alternatives = record.answers("answer", "answers", required=True)
    question = Question(
        name,
        record.text("question", required=True),
        answer,
        record.id("question_type"),
        tuple(evidence),
        dates.read(record, "question_date"),
        unanswerable="_abs" in name,
        alternatives=tuple(alternatives),
    )
    return Conversation(name, tuple(sessions), (question,))


LONGMEMEVAL = Benchmark(
    format="longmemeval",
    marks=("haystack_sessions", "question_type"),
    conversation=_conversation,
    note="LongMemEval (Wu et al., 2025), MIT licence.",
    roll_ups=(
        OVERALL,
        ANSWERABLE_UNSHOWN,
        RollUp("task_averaged", by_category=True),
        RollUp("abstention", unanswerable=True),
    ),
    headline=(OVERALL,),
    protocol="longmemeval",
    reports_session_recall=True,
    # A file of answers can be its own dataset.
    unused=("answer_session_ids", "hypothesis", "autoeval_label", "score", "run", "error*"),
)
