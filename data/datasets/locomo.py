"""LoCoMo (Maharana et al., 2024)."""

import re

from ...core.records import ChatSession, Conversation, Question, Turn
from ..io.dates import Dates
from ..io.fields import Row, quoted
from .benchmark import Format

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


def _conversation(sample: Row, dates: Dates) -> Conversation:
    name = sample.id("sample_id")
    dialogue = sample.get("conversation")
    if not isinstance(dialogue, Row):
        raise sample.error('"conversation" must be an object that holds the sessions.')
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
    known = {turn.id for session in sessions for turn in session.turns}
    questions = (_question(f"{name}:{n}", row, known) for n, row in enumerate(sample.rows("qa")))
    return Conversation(name, sessions, tuple(questions))


def _turn(row: Row, speaker_b: str) -> Turn:
    row.require("text", "blip_caption")
    text, speaker = row.text("text"), row.text("speaker", required=True)
    if caption := row.text("blip_caption"):
        text = f"{text} [image: {caption}]".lstrip()
    return Turn(row.id("dia_id"), speaker, text, "assistant" if speaker == speaker_b else "user")


def _question(name: str, row: Row, known: set[str]) -> Question:
    number = row.text("category", required=True)
    if number not in CATEGORIES:
        raise row.error(f"the category is {quoted(number)}, and LoCoMo's are 1 to 5.")
    adversarial = CATEGORIES[number] == "adversarial"
    cited = [f"D{s}:{t}" for s, t in _TURN_ID.findall(" ".join(row.texts("evidence")))]
    return Question(
        name,
        row.text("question", required=True),
        # "adversarial_answer" is the trap, never the reference.
        row.text("answer", required=not adversarial),
        CATEGORIES[number],
        # The published file cites a few turns that don't exist.
        tuple(turn for turn in cited if turn in known),
        unanswerable=adversarial,
    )


FORMAT = Format(
    name="locomo",
    marks=("qa", "sample_id"),
    conversation=_conversation,
    note="LoCoMo (Maharana et al., 2024), CC BY-NC 4.0.",
)
