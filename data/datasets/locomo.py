"""LoCoMo (Maharana et al., 2024)."""

import re
from dataclasses import replace

from ...core.records import ChatSession, Conversation, Question, Turn
from ..io.dates import Dates
from ..io.downloads import pinned
from ..io.fields import InputRow, quoted
from .benchmark import Benchmark

# The file has only the numbers, and the paper lists the names in another order.
CATEGORIES = {
    "1": "multi_hop",
    "2": "temporal",
    "3": "open_domain",
    "4": "single_hop",
    "5": "adversarial",
}
# Evidence is typed loosely: "D8:6; D9:17", "D:11:26", "D30:05".
_TURN_ID = re.compile(r"D:?0*(\d+):0*(\d+)")


def _conversation(sample: InputRow, dates: Dates) -> Conversation:
    name = sample.id("sample_id")
    dialogue = sample.row("conversation")
    # Some date keys have no session, so the sessions are found by their own keys.
    keys = [key for key in dialogue.fields if re.fullmatch(r"session_\d{1,9}", key)]
    sessions = tuple(
        ChatSession(
            key,
            dates.read(dialogue, f"{key}_date_time"),
            tuple(_turn(turn, dialogue.text("speaker_b")) for turn in dialogue.rows(key)),
        )
        for key in sorted(keys, key=lambda key: int(key.removeprefix("session_")))
    )
    questions = (_question(f"{name}:{n}", row) for n, row in enumerate(sample.rows("qa")))
    return Conversation(name, sessions, tuple(questions))


def _turn(row: InputRow, speaker_b: str) -> Turn:
    row.require("text", "blip_caption")
    text, speaker = row.text("text"), row.text("speaker", required=True)
    if caption := row.text("blip_caption"):
        text = f"{text} [image: {caption}]".lstrip()
    return Turn(row.id("dia_id"), speaker, text, "assistant" if speaker == speaker_b else "user")


def category_of(row: InputRow) -> str:
    if (number := row.text("category", required=True)) not in CATEGORIES:
        raise row.error(f"the category is {quoted(number)}, and LoCoMo's are 1 to 5.")
    return CATEGORIES[number]


def _question(name: str, row: InputRow) -> Question:
    adversarial = category_of(row) == "adversarial"
    cited = [f"D{s}:{t}" for s, t in _TURN_ID.findall(" ".join(row.texts("evidence")))]
    # "adversarial_answer" is the trap, never the reference.
    answer, *alternatives = row.answers("answer", "answers", required=not adversarial)
    return Question(
        name,
        row.text("question", required=True),
        answer,
        category_of(row),
        tuple(cited),
        unanswerable=adversarial,
        alternatives=tuple(alternatives),
    )


def _for_formulas(question: Question) -> Question:
    """A multi-hop reference is a list. An open-domain one gives its reason after a semicolon."""
    if question.category == "open_domain":
        first, *others = (text.partition(";")[0].strip() for text in question.references)
        return replace(question, reference=first, alternatives=tuple(others))
    return replace(question, is_list=True) if question.category == "multi_hop" else question


LOCOMO = Benchmark(
    format="locomo",
    marks=("qa", "sample_id"),
    conversation=_conversation,
    note="LoCoMo (Maharana et al., 2024), CC BY-NC 4.0.",
    for_formulas=_for_formulas,
    unused=(
        *("speaker_a", "session_*_date_time", "img_url", "query", "re_download"),
        *("adversarial_answer", "event_summary", "observation", "session_summary"),
    ),
    errata=(
        pinned("locomo-audit-errors.json"),
        "dial481/locomo-audit (CC BY-NC 4.0; model-written, with human review)",
    ),
)
