"""Putting one user's chats together: each turn once, in dated sessions."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import datetime

from ...core.errors import InputError
from ...core.records import ChatSession, Conversation, Turn
from ...core.remedy import Option
from ..datasets.benchmark import prompt_speakers
from ..io.dates import as_shown, by_day, oldest_first
from ..io.fields import quoted
from .messages import PROMPTS, Chat, ChatMessage

REPEATS = "repeats of earlier messages"
REPLACED = "replies that were regenerated"
# So many messages in a row are not said twice by chance, as a greeting and its reply are.
SURELY_REPEATED = 4
# Of the places where a message was said before, the latest are tried as the start of a repeat.
PLACES_TRIED = 20


@dataclass(eq=False, slots=True)
class _Said:
    """A message where it first appeared. `following` are those that any chat has next."""

    message: ChatMessage
    date: datetime | None
    session: str
    thread: str
    trace: str
    following: dict[tuple[str, str], "_Said"] = field(default_factory=dict)
    replaced: bool = False


class SessionBuilder:
    """Takes chats oldest first. A chat that begins with known messages continues them."""

    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()
        self._said: list[_Said] = []
        self._places: dict[tuple[str, str], deque[_Said]] = defaultdict(
            lambda: deque(maxlen=PLACES_TRIED)
        )
        self._messages: set[tuple[str, str, ChatMessage]] = set()
        self._has_zone: dict[str, bool] = {}

    def add(self, chat: Chat) -> None:
        if chat.session and chat.date:
            has_zone = chat.date.tzinfo is not None
            if self._has_zone.setdefault(chat.session, has_zone) != has_zone:
                problem = f"Only some times of the chat {quoted(chat.session)} name their zone. "
                raise InputError(problem, "Name the others' zone with ", Option("--timezone"), ".")
        if chat.kind == "turns":
            for message in chat.messages:
                # Only an id shows that a message is in two exports, and was not said twice.
                if chat.id and (chat.id, chat.session, message) in self._messages:
                    self.left_out[REPEATS] += 1
                    continue
                self._messages.add((chat.id, chat.session, message))
                self._said.append(_Said(message, message.date or chat.date, "", chat.session, ""))
            return
        known = self._repeated(chat)
        self.left_out[REPEATS] += len(known)
        last = known[-1] if known else None
        if chat.session or (chat.kind == "trace" and chat.date):
            # Traces without a session are put together by their day alone.
            thread = chat.session
        else:
            thread = last.thread if last else f"\0{len(self._said)}"
        when = chat.date
        for message in chat.messages[len(known) :]:
            when = message.date or when
            said = _Said(message, when, chat.session, thread, chat.id)
            if last:
                self._replace_reply(last, message)
                last.following[_key(message)] = said
            self._places[_key(message)].append(said)
            self._said.append(last := said)

    def conversation(self, name: str) -> Conversation:
        """A session is the turns of one thread and one day."""
        kept = ((said.message, said.thread, said.date) for said in self._said if not said.replaced)
        turns = [
            (message, thread, "" if message.from_assistant else message.speaker, date)
            for message, thread, date in kept
        ]
        dated = oldest_first(by_day(turns), lambda session: session[1])
        prompts = prompt_speakers([[each.speaker for each in messages] for *_, messages in dated])
        sessions: list[ChatSession] = []
        for _, start, messages in dated:
            spoken = [each for each in messages if each.speaker.lower() not in prompts]
            self.left_out[PROMPTS] += len(messages) - len(spoken)
            number, start = len(sessions) + 1, start and start.replace(microsecond=0)
            numbered = (
                Turn(f"D{number}:{n}", *_key(each), "assistant" if each.from_assistant else "user")
                for n, each in enumerate(spoken, 1)
            )
            if spoken:
                sessions.append(ChatSession(f"session-{number}", as_shown(start), tuple(numbered)))
        return Conversation(name, tuple(sessions), ())

    def _repeated(self, chat: Chat) -> list[_Said]:
        """The known messages with which the chat begins: the longest run, and then the latest."""
        keys = list(map(_key, chat.messages))
        best: list[_Said] = []
        for first in self._places.get(keys[0], ()):
            run = [first]
            while len(run) < len(keys) and (said := run[-1].following.get(keys[len(run)])):
                run.append(said)
            if len(run) >= len(best) and _is_repeat(chat, run):
                best = run
        return best

    def _replace_reply(self, asked: _Said, reply: ChatMessage) -> None:
        """Of two replies to one message, the earlier was not kept unless somebody answered it."""
        for other in asked.following.values() if reply.from_assistant else ():
            if other.message.from_assistant and not (other.following or other.replaced):
                other.replaced = True
                self.left_out[REPLACED] += 1


def _key(message: ChatMessage) -> tuple[str, str]:
    return message.speaker, message.text


def _is_repeat(chat: Chat, run: list[_Said]) -> bool:
    """Whether the chat repeats these messages, or the same words were said again."""
    last, new = run[-1], len(chat.messages) - len(run)
    if len(run) >= SURELY_REPEATED or (chat.id and chat.id == last.trace):
        return True
    if chat.session != last.session:
        return False
    if len(chat.messages) <= 2 or all(each.from_assistant for each in chat.messages[1:]):
        # One exchange, such as "yes" and "Done", may well come twice. Around a tool call, it is
        # logged before it is whole.
        unfinished = not last.message.from_assistant or (new > 0 and len(run) > 1)
        same_time = (chat.messages[-1].date or chat.date) == last.date
        return (unfinished and not last.following) or (not new and same_time)
    return bool(chat.session) or not last.following or (len(run) > 1 and new <= 2)
