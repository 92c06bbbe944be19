"""What a speaker's name says about its role. Names are compared in lower case."""

from ..core.records import Conversation
from .io.fields import Row, quoted

USER = ("user", "human")
ASSISTANT = ("assistant", "ai", "bot", "chatbot", "model", "gpt", "chatgpt")
PROMPT = ("system", "developer")


def role_and_text(message: Row) -> tuple[str, str]:
    """Of a benchmark's {"role", "content"} message."""
    message.require("content")
    if (role := message.text("role", required=True).lower()) not in ("user", "assistant", "system"):
        raise message.error(f'"role" is {quoted(role)}. Write user, assistant or system.')
    return role, message.text("content")


def prompt_turns(conversation: Conversation) -> set[str]:
    """The ids of the turns that instruct the assistant, and that nobody spoke.

    Some datasets call the assistant "system", and a person may be the "developer". So such a name
    marks a prompt only beside a user and an assistant, or if it does nothing but open sessions.
    """
    names = {turn.speaker.lower() for session in conversation.sessions for turn in session.turns}
    if names.isdisjoint(PROMPT) or names <= {*PROMPT, *ASSISTANT}:
        return set()
    prompts = set(PROMPT)
    if names.isdisjoint(USER) or names.isdisjoint(ASSISTANT):
        for session in conversation.sessions:
            speakers = [turn.speaker.lower() for turn in session.turns]
            first = next((n for n, name in enumerate(speakers) if name not in PROMPT), None)
            prompts -= set() if first is None else set(speakers[first:])
    turns = (turn for session in conversation.sessions for turn in session.turns)
    return {turn.id for turn in turns if turn.speaker.lower() in prompts}
