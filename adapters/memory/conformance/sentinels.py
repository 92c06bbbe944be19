"""The conversations of a check. Their answers are made up afresh, so none can be guessed."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

from ....core.records import ChatSession, Memory, Turn
from ....core.spec import IngestUnit
from ..kit.splitting import batches

SPEAKERS = FIRST, SECOND = "Nadia", "Piet"
DAYS = (
    datetime(2021, 3, 9, 10, 30),
    datetime(2021, 4, 24, 15, 10),
    datetime(2021, 5, 20, 8, 45),
    datetime(2021, 6, 17, 18, 5),
)
ASKED = datetime(2021, 7, 1, 9, 0)
# Every turn of the long conversation bears on it, so even a keyword search can fill a budget.
BROAD_QUESTION = "What have Nadia and Piet done in the garden?"
# For a system that answers by itself. The short conversation has this on the first of the DAYS.
DATE_QUESTION = "In which month and year did Nadia say that she had adopted a tortoise?"

# A text for each turn, the speakers alternating, and a question if it holds a made-up name.
_Script = dict[datetime, list[str | tuple[str, str]]]
_SHORT: _Script = {
    DAYS[0]: [
        ("I adopted a tortoise named {}.", "What is Nadia's tortoise named?"),
        ("I keep a parrot named {}.", "What is Piet's parrot named?"),
        ("I work at a bakery called {}.", "At which bakery does Nadia work?"),
        ("I sing in a choir called {}.", "In which choir does Piet sing?"),
    ],
    DAYS[3]: [
        ("My sister moved to the town of {}.", "Where has Nadia's sister moved?"),
        ("My brother teaches at a school called {}.", "At which school does Piet's brother teach?"),
    ],
}
_LONG: _Script = {
    DAYS[0]: [
        "I signed a lease of five years for the garden behind the old railway station.",
        "I measured the garden, and it is twenty metres long and nine metres wide.",
        ("I bought a garden wheelbarrow from a shop called {}.", "Who sold Nadia a wheelbarrow?"),
        "I cleared the brambles from the north end of the garden and filled six sacks.",
        "I tested the soil of the garden, and it is heavy clay with too little lime.",
        "I borrowed a tiller from my uncle to break up the ground in the garden.",
        "I drew a plan of the garden with four raised beds and a gravel path between them.",
        "I built the garden a compost bin out of pallets that the brewery gave away.",
        "I ordered seed potatoes for the garden, since they loosen the soil so well.",
        "I mended the garden gate, which had been hanging from a single rusty hinge.",
    ],
    DAYS[1]: [
        "I sowed three rows of carrots and two of parsnips along the garden fence.",
        "I put up a rain barrel in the garden that holds two hundred litres of water.",
        "I planted a plum tree in the sunniest corner of the garden for my daughter.",
        "I painted the garden shed dark green and gave it a new roof of tar paper.",
        "I lost all the lettuce in the garden to slugs during one rainy night.",
        ("I made a garden scarecrow and named it {}.", "What is Piet's scarecrow named?"),
        "I moved the rhubarb to the shady side of the garden, where the soil stays damp.",
        "I hurt my back lifting paving stones for the garden and saw a physiotherapist.",
        "I covered the garden's strawberries with fleece to save them from a late frost.",
        "I hung two nesting boxes in the garden, and blue tits have taken one of them.",
    ],
    DAYS[2]: [
        "I set out twelve tomato plants against the brick wall of the garden.",
        "I dug a small pond in the garden, because frogs are said to eat the slugs.",
        "I joined the garden committee as its treasurer, which takes an evening a month.",
        "I tied hazel poles together in the garden for the runner beans to climb.",
        ("I planted a garden rose of the variety {}.", "Which variety of rose did Nadia plant?"),
        "I took a beekeeping course, and I want to keep two hives in the garden.",
        "I picked the first radishes from the garden and served them with salted butter.",
        "I found a hedgehog asleep under the woodpile at the bottom of the garden.",
        "I gave the garden's spare courgette seedlings to the nursery down the road.",
        "I laid a drip hose through the garden so that it survives my holiday in Norway.",
    ],
    DAYS[3]: [
        "I made eight jars of jam from the gooseberries that grow wild in the garden.",
        ("I hired a garden carpenter named {}.", "Which carpenter did Piet hire?"),
        "I won second prize at the village show with the sweet peas from the garden.",
        "I replaced four panes of the garden's greenhouse after a storm with hail.",
        "I started a notebook in which I record the weight of every garden harvest.",
        "I cooked a barbecue in the garden for fourteen guests on my fortieth birthday.",
        "I sprayed the garden's broad beans with soapy water to get rid of the blackfly.",
        "I sharpened all of the garden shears and oiled their handles with linseed.",
        "I plan to fill the empty bed of the garden with leeks and kale for the winter.",
        "I hope to press cider from the garden's apples, if the wasps leave me enough.",
    ],
}


@dataclass(frozen=True)
class Sentinel:
    turn: Turn
    date: datetime
    question: str
    answer: str

    def among(self, memories: Collection[Memory]) -> list[Memory]:
        return [memory for memory in memories if self.answer.lower() in memory.text.lower()]


@dataclass(frozen=True)
class Talk:
    """A conversation between two people, and the facts in it that can be asked for."""

    sessions: list[ChatSession]
    facts: list[Sentinel]

    def adds(self, users: Collection[str], unit: IngestUnit) -> list[ChatSession]:
        """Cut up as the harness would. The `users` are the speakers who get that role."""
        made = []
        for session in self.sessions:
            turns = (
                replace(turn, role="user" if turn.speaker in users else "assistant")
                for turn in session.turns
            )
            for part, run in enumerate(batches(turns, {"turn": 1, "pair": 2}.get(unit)), 1):
                id = session.id if unit == "session" else f"{session.id}.{part}"
                made.append(ChatSession(id, session.date, tuple(run)))
        return made


def short_talk() -> Talk:
    """Three facts from each speaker and nothing else, so that a fact not found is a fact lost."""
    return _talk(_SHORT)


def long_talk() -> Talk:
    """Four facts among so many turns that a budget has to choose."""
    return _talk(_LONG)


def _talk(script: _Script) -> Talk:
    sessions, facts = [], []
    for day, (date, lines) in enumerate(script.items(), 1):
        turns = []
        for at, line in enumerate(lines):
            text, question = (line, None) if isinstance(line, str) else line
            name = _made_up_name()
            turns.append(Turn(f"D{day}:{at + 1}", SPEAKERS[at % 2], text.format(name)))
            if question:
                facts.append(Sentinel(turns[-1], date, question, name))
        sessions.append(ChatSession(f"D{day}", date, tuple(turns)))
    return Talk(sessions, facts)


def _made_up_name() -> str:
    # Pronounceable, so that a model which rewrites the fact keeps it as a name.
    return "".join(map(secrets.choice, ["bdfgklmnprstvz", "aeiou"] * 4)).capitalize()
