"""The steps that show, on scratch stores, whether a system keeps the contract.

The answers are made up afresh, so that none can be guessed. What is judged is what would reach the
reader: who said a fact, when, and how much of a budget is used.
"""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from ...adapters.memory.contract import System
from ...adapters.memory.driver import Driver
from ...adapters.meter import StoreMeter
from ...core.context import fit, one_line, render
from ...core.errors import CallFailed, OperatorError
from ...core.reasoning import without_reasoning
from ...core.records import ChatSession, Conversation, EvidenceQuery, Memory, Query, Turn
from ...core.settings import redact
from ...core.spec import Patience
from ...core.text import bundled
from ..attempt.adapter import Adapter, scratch_space
from ..attempt.blinding import Blinded
from ..attempt.context_rows import SLACK

SPEAKERS = FIRST, SECOND = "Nadia", "Piet"
ASKED = datetime(2021, 7, 1, 9, 0)
# Every turn of the long conversation bears on it, so even a keyword search can fill a budget.
BROAD_QUESTION = "What have Nadia and Piet done in the garden?"
BROAD_WORD = "garden"
# For a system that answers by itself. The short conversation has this on its first day.
DATE_QUESTION = "In which month and year did Nadia say that she had adopted a tortoise?"

# About half of the long conversation.
BUDGET = 512
# The share of it that counts as filled.
FILLED = 0.75

NAMELESS = "its memories do not name their speaker, so the reader has to guess"
_MISDATED = "a fact from {} came back dated {}"
_TIME_SUFFERS = "so questions about time will suffer"
BOTH_SPEAKERS = 'If it serves one user, give it stores = "per-speaker", or roles = "all-user".'

CheckStatus = Literal["PASS", "PARTIAL", "FAIL"]
PATIENCE = Patience(attempts=3)
# Some services only queue a deletion.
DELETION_SECONDS = 30
NOT_ON_SELF = (
    "Nothing kept on self reaches a new instance. Keep memories in the service, in store.path or "
    "in the handle, or declare in_memory = True."
)


@dataclass(frozen=True)
class PlantedFact:
    """A turn that holds a made-up name, and the question that asks for it."""

    turn: Turn
    date: datetime
    question: str
    answer: str

    def among(self, memories: Collection[Memory]) -> list[Memory]:
        return [memory for memory in memories if self.answer.lower() in memory.text.lower()]


def make_talk(which: Literal["short", "long"]) -> tuple[Conversation, list[PlantedFact]]:
    """A conversation between two people, and the facts in it that can be asked for.

    The short one has three facts from each speaker and nothing else, so that a fact not found is
    a fact lost. The long one has four facts among so many turns that a budget has to choose."""
    script = bundled("data/check_talks.yaml")[which]
    sessions, facts = [], []
    for day, (date, lines) in enumerate(script.items(), 1):
        turns = []
        for at, (text, *questions) in enumerate(lines):
            # Pronounceable, so that a model which rewrites the fact keeps it as a name.
            name = "".join(map(secrets.choice, ["bdfgklmnprstvz", "aeiou"] * 4)).capitalize()
            turns.append(Turn(f"D{day}:{at + 1}", SPEAKERS[at % 2], text.format(name)))
            facts += [PlantedFact(turns[-1], date, question, name) for question in questions]
        sessions.append(ChatSession(f"D{day}", date, tuple(turns)))
    return Conversation("check", tuple(sessions), ()), facts


@dataclass(frozen=True)
class StepResult:
    """What one step found. A warning names something that will cost score in a trial."""

    status: CheckStatus
    detail: str
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding:
    """`name` is a step, or "warning" for a handicap, which passes."""

    name: str
    status: CheckStatus
    detail: str


def worst(findings: Iterable[Finding]) -> CheckStatus:
    order: list[CheckStatus] = ["PASS", "PARTIAL", "FAIL"]
    return max((finding.status for finding in findings), key=order.index, default="PASS")


def writes(adapter: Adapter, talk: Conversation, store: str = "") -> dict[str, list[ChatSession]]:
    """What each part of a store is sent, by the part's name."""
    spec = adapter.spec
    layout = "one" if spec.own_reader else spec.stores or adapter.system.stores
    adapter = replace(adapter, spec=spec.model_copy(update={"stores": layout}))
    return next(Blinded(talk).stretches(adapter, store))[1]


def examine(
    adapter: Adapter, patience: Patience, tell: Callable[[Finding], None] = lambda step: None
) -> list[Finding]:
    """The findings, up to the first failure. `tell` hears of each step as it ends."""
    with scratch_space() as (folder, meter):
        examination, findings = _Examination(adapter, patience, folder, meter), []
        try:
            for name, result in examination.steps():
                findings.append(Finding(name, result.status, redact(result.detail)))
                tell(findings[-1])
                warnings = dict.fromkeys(map(redact, result.warnings))
                findings += (Finding("warning", "PASS", each) for each in warnings)
                if result.status == "FAIL":
                    break
        finally:
            left = [part for store in examination.stores for part in store.clean_up()]
    if left:
        detail = f"could not drop {', '.join(left)}, which may still exist"
        findings.append(Finding("clean-up", "FAIL", detail))
    return findings


class _Scratch(Driver):
    """A store that a check fills, searches and drops in the way that a trial would."""

    def __init__(self, of: "_Examination", which: Literal["short", "long"]) -> None:
        talk, self.facts = make_talk(which)
        self.entry, system, options = of.adapter.spec, of.system, of.adapter.options
        super().__init__(self.entry.label, system, options, of.folder, {}, of.meter, of.patience)
        self.adds = writes(of.adapter, talk, f"memtrial-check-{secrets.token_hex(6)}")
        of.stores.append(self)

    def fill(self) -> float:
        """Returns the seconds that it took to settle."""
        for part, sessions in self.adds.items():
            self.open(part)
            for session in sessions:
                self.call(part, "add", session)
        return self.settle()

    def find(self, query: Query) -> list[Memory]:
        """The distinct memories that a search returns."""
        return list(dict.fromkeys(self.search(query).memories))

    def ask(self, question: str) -> str:
        return without_reasoning(self.answer(Query(question, ASKED))[0])

    def results_for(self, fact: PlantedFact, budget: int | None = 2048) -> list[Memory]:
        """The memories for a fact's question. A system's own answer counts as its one result."""
        if self.entry.own_reader:
            return [Memory(self.ask(fact.question))]
        if self.entry.traits.delivers == "evidence":
            return self.find(EvidenceQuery(fact.question, evidence=frozenset({fact.turn.id})))
        asked = fact.turn.text if self.system.literal_search else fact.question
        return self.find(Query(asked, ASKED, budget))

    def recalls(self, fact: PlantedFact, budget: int | None = 2048) -> list[Memory]:
        """Those of the results for a fact's question that hold its answer."""
        return fact.among(self.results_for(fact, budget))

    def recalls_without_error(self, fact: PlantedFact) -> bool:
        with suppress(CallFailed, OperatorError):
            return bool(self.recalls(fact))
        return False

    def drop(self) -> None:
        """A trial would use a new instance. That is slow, so it is done only if this one fails."""
        with suppress(CallFailed):
            return super().drop()
        self.release()
        return super().drop()

    def clean_up(self) -> Iterator[str]:
        """Drop what is left of it, and yield the parts for which that fails."""
        with closing(self):
            for part in self.handles:
                try:
                    self.call(part, "drop")
                except (CallFailed, OperatorError):
                    yield part


class _Examination:
    """The steps of a check, on a short conversation and a long one.

    A system may be slow to start, so an instance goes on unless a step is about a new one.
    """

    def __init__(self, adapter: Adapter, patience: Patience, folder: Path, meter: StoreMeter):
        self.adapter, self.patience, self.folder, self.meter = adapter, patience, folder, meter
        self.entry, self.system = adapter.spec, adapter.system
        self.stores: list[_Scratch] = []
        self.short, self.long = _Scratch(self, "short"), _Scratch(self, "long")
        self.recalled: dict[PlantedFact, list[Memory]] = {}

    def steps(self) -> Iterator[tuple[str, StepResult]]:
        in_order = (self.set_up, self.write, self.recall, self.speakers, self.dates)
        for step in (*in_order, self.isolation, self.budget, self.abilities, self.drop):
            try:
                result = step()
            except (CallFailed, OperatorError) as error:
                result = StepResult("FAIL", str(error))
            # A system may swallow the refusal of its own model's key.
            if refused := self.meter.operator_error:
                result = StepResult("FAIL", str(refused))
            yield step.__name__.replace("_", "-"), result

    @property
    def found(self) -> list[PlantedFact]:
        return [fact for fact, memories in self.recalled.items() if memories]

    def set_up(self) -> StepResult:
        self.system.check_setup(self.adapter.options)
        return StepResult("PASS", "nothing is missing")

    def write(self) -> StepResult:
        seconds, abouts = self.short.fill(), list(map(self.short.about, self.short.handles))
        layout = "a store for each speaker" if len(abouts) > 1 else None
        said = [f"settled in {seconds:.1f} s", abouts[0].version, abouts[0].mode, layout]
        warnings = tuple(text for about in abouts for text in about.warnings)
        return StepResult("PASS", "; ".join(filter(None, said)), warnings)

    def recall(self) -> StepResult:
        self.short.release()
        by = "the instance that was filled" if self.short.is_kept_open else "a new instance"
        advice = "" if self.short.is_kept_open or self.system.stays_open else f". {NOT_ON_SELF}"
        budgets = (2048, 2048, 512, 512, None, None)
        try:
            for fact, budget in zip(self.short.facts, budgets, strict=True):
                self.recalled[fact] = self.short.recalls(fact, budget)
        except CallFailed as error:
            may_lack_state = error.sign == "crash" and not self.found
            return StepResult("FAIL", f"{error}{advice if may_lack_state else ''}")
        if not self.found and self.entry.traits.delivers == "nothing":
            return StepResult("PASS", "returns nothing, by design")
        user = SECOND if (self.entry.roles or self.system.roles) == "second-is-user" else FIRST
        count = sum(fact.turn.speaker == user for fact in self.found)
        detail = f"{count} of 3 facts of {user}'s found by {by}"
        if not self.found:
            return StepResult("FAIL", detail + advice)
        return StepResult("PASS" if count == 3 else "PARTIAL", detail)

    def speakers(self) -> StepResult:
        """Losing a speaker, or mixing the two up, is a fault. Naming neither is a handicap."""
        if not self.found:
            return StepResult("PASS", "nobody to recall")
        warnings = []
        for speaker, other in (SPEAKERS, SPEAKERS[::-1]):
            said = [own for fact, own in self.recalled.items() if fact.turn.speaker == speaker]
            texts = [" ".join(map(render, memories)).lower() for memories in said if memories]
            if not texts:
                place = "first" if speaker == FIRST else "second"
                lost = f"nothing that the {place} speaker said is found"
                return StepResult("FAIL", f"{lost}. {BOTH_SPEAKERS}")
            if len(texts) < len(said):
                warnings.append(f"only {len(texts)} of {speaker}'s {len(said)} facts are found")
            if not (self.entry.own_reader or any(speaker.lower() in text for text in texts)):
                if all(other.lower() in text for text in texts):
                    mixed = f"what {speaker} said comes back as {other}'s"
                    return StepResult("PARTIAL", f'{mixed}. Give it stores = "per-speaker".')
                warnings.append(NAMELESS)
        return StepResult("PASS", f"both {FIRST} and {SECOND} are recalled", tuple(warnings))

    def dates(self) -> StepResult:
        if self.entry.own_reader:
            return self.date_in_own_answer()
        if not (found := {fact: self.recalled[fact] for fact in self.found}):
            return StepResult("PASS", "nothing to date")
        dated = [(fact, m.date) for fact, memories in found.items() for m in memories if m.date]
        if late := [date for _, date in dated if date.year > ASKED.year]:
            return StepResult("PARTIAL", _MISDATED.format(ASKED.year, late[0].date()))
        warnings = []
        for fact in found:
            given = [date for each, date in dated if each == fact]
            if given and all(abs(date - fact.date) > SLACK for date in given):
                warnings = [_MISDATED.format(fact.date.date(), given[0].date())]
        year = str(ASKED.year)
        undated = sum(not any(year in render(m) for m in memories) for memories in found.values())
        if undated:
            without = f"{undated} of {len(found)} facts came back without their date"
            warnings.append(f"{without}, {_TIME_SUFFERS}")
        if warnings:
            return StepResult("PASS", "no fact is dated today", tuple(warnings))
        return StepResult("PASS", "the conversation's dates reach the reader")

    def date_in_own_answer(self) -> StepResult:
        answer = self.short.ask(DATE_QUESTION)
        if str(ASKED.year) in answer:
            return StepResult("PASS", "it can say when a fact was told")
        given = f"asked when a fact from {ASKED.year} was told, it answered {answer[:100]!r}"
        if str(datetime.now().year) in answer:
            return StepResult("PARTIAL", given)
        return StepResult("PASS", "no fact is dated today", (f"{given}, {_TIME_SUFFERS}",))

    def isolation(self) -> StepResult:
        self.long.fill()
        # An instance may search only what was there when it was made.
        if not self.long.recalls_without_error(self.long.facts[0]):
            self.long.release()
        if any(map(self.long.recalls, self.found[:3])) or self.short.recalls(self.long.facts[0]):
            scope = "scope all calls by store.name"
            return StepResult("FAIL", f"one store returns another's facts: {scope}")
        return StepResult("PASS", "two stores cannot see each other")

    def budget(self) -> StepResult:
        if not self.entry.traits.takes_budget:
            return StepResult("PASS", "it takes none")
        contexts = {f: fit(self.long.results_for(f, BUDGET), BUDGET).text for f in self.long.facts}
        asked = BROAD_WORD if self.system.literal_search else BROAD_QUESTION
        tokens = fit(self.long.find(Query(asked, ASKED, BUDGET)), BUDGET).tokens
        held = self.long.memories()
        chosen = sum(fact.answer.lower() in text.lower() for fact, text in contexts.items())
        reach = f"{chosen} of {len(contexts)} facts reach the reader within {BUDGET} tokens"
        warnings = []
        if chosen < len(contexts):
            warnings.append(f"only {reach}. Return the best matches first.")
        # A system that keeps little has no more to give.
        if tokens < FILLED * (BUDGET if held is None else fit(held, BUDGET).tokens):
            warnings.append(
                f"a broad question filled {tokens} of {BUDGET} tokens. Pass Query.limit or "
                "Query.budget on to the system, if it takes either."
            )
        return StepResult("PASS", f"{reach}, and a broad question fills {tokens}", tuple(warnings))

    def abilities(self) -> StepResult:
        held = self.short.memories()
        if held is not None and not all(fact.among(held) for fact in self.found):
            return StepResult("PARTIAL", "memories() leaves out a fact that search() finds")
        pairs = [(fact, memory) for fact, found in self.recalled.items() for memory in found]
        quotes = [fact.turn.text in one_line(memory.text) for fact, memory in pairs]
        if self.system.verbatim and not self.entry.own_reader and pairs and not any(quotes):
            return StepResult("PARTIAL", "it is declared verbatim, but rewrites the turns")
        written = next(iter(self.short.adds.values()))
        own = {session.id for session in written} | {fact.turn.id for fact in self.recalled}
        able = {
            "answers by itself": self.entry.own_reader,
            "lists its memories": held is not None,
            "cites its sources": any(own.intersection(memory.source_ids) for _, memory in pairs),
            "reports when it has settled": self.system.settled is not System.settled,
            "consolidates": self.system.consolidate is not System.consolidate,
        }
        return StepResult("PASS", ", ".join(name for name, has in able.items() if has) or "none")

    def drop(self) -> StepResult:
        short, empty = self.short, _Scratch(self, "short")
        for part in empty.adds:
            empty.open(part)
        for store in (empty, self.long):
            store.drop()
            store.handles.clear()
        if self.found and not any(map(short.recalls, self.found)):
            return StepResult("FAIL", "dropping one store emptied another")
        short.drop()
        short.drop()
        if self.system.deletes and self.outlasts_its_drop(short):
            names = ", ".join(short.handles)
            return StepResult("PARTIAL", f"the facts in {names} can still be found after drop()")
        short.handles.clear()
        if not self.system.deletes:
            return StepResult("PASS", "it cannot delete, so its stores stay")
        return StepResult("PASS", "drops a filled, an empty and an already dropped store")

    def outlasts_its_drop(self, store: _Scratch) -> bool:
        store.remove_files()
        store.patience = self.patience.model_copy(update={"attempts": 1})
        deadline = time.monotonic() + min(DELETION_SECONDS, self.patience.settle_timeout)
        # One fact of each speaker, who may have a part each.
        asked = {fact.turn.speaker: fact for fact in self.found}.values()
        while any(map(store.recalls_without_error, asked)):
            if time.monotonic() > deadline:
                return True
            store.release()
            time.sleep(min(1, self.patience.first_wait))
        # A search may have made the store anew.
        with suppress(CallFailed):
            store.drop()
        return False
