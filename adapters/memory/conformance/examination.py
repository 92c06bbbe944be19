"""The steps of a check, on a short conversation and a long one."""

import secrets
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ....core.errors import CallFailed, OperatorError
from ....core.language.context import one_line
from ....core.records import Memory, Query
from ....core.settings import redact
from ....core.spec import Patience
from ...meter import StoreMeter
from ..contract import System
from . import contexts, sentinels
from .findings import Finding, Verdict
from .scratch import Scratch, Subject
from .sentinels import Sentinel, Talk

# Some services only queue a deletion.
DELETION_SECONDS = 30
LOST_WITH_THE_INSTANCE = (
    "its facts are found on the instance that was filled, but not on a new one. Keep them in the "
    "service, in store.path or in the handle, or declare in_memory = True."
)


def examine(subject: Subject, patience: Patience) -> list[Finding]:
    """The findings, up to the first failure. Scratch stores are dropped whatever happens."""
    with (
        TemporaryDirectory(prefix="memtrial-check-", ignore_cleanup_errors=True) as folder,
        closing(StoreMeter(lambda usage: None, lambda: None)) as meter,
    ):
        examination = _Examination(subject, patience, Path(folder), meter)
        try:
            examination.run()
        finally:
            examination.clean_up()
        return examination.findings


@dataclass
class _Examination:
    subject: Subject
    patience: Patience
    folder: Path
    meter: StoreMeter

    def __post_init__(self) -> None:
        self.system = self.subject.system
        self.name = f"memtrial-check-{secrets.token_hex(6)}"
        self.stores: list[Scratch] = []
        self.short_talk, self.long_talk = sentinels.short_talk(), sentinels.long_talk()
        self.short, self.long = self.new_store(), self.new_store()
        self.recalled: dict[Sentinel, list[Memory]] = {}
        self.findings: list[Finding] = []

    def run(self) -> None:
        steps: dict[str, Callable[[], Verdict]] = {
            "set-up": self.set_up,
            "write": self.write,
            "recall": self.recall,
            "speakers": self.speakers,
            "dates": self.dates,
            "isolation": self.isolation,
            "budget": self.budget,
            "abilities": self.abilities,
            "drop": self.drop,
        }
        for name, step in steps.items():
            try:
                verdict = step()
            except (CallFailed, OperatorError) as error:
                verdict = Verdict("FAIL", str(error))
            # A system may swallow the refusal of its own model's key.
            if refused := self.meter.operator_error:
                verdict = Verdict("FAIL", str(refused))
            self.findings.append(Finding(name, verdict.status, redact(verdict.detail)))
            for text in dict.fromkeys(verdict.warnings):
                self.findings.append(Finding("warning", "PASS", redact(text)))
            if verdict.status == "FAIL":
                return

    @property
    def found(self) -> list[Sentinel]:
        return [fact for fact, memories in self.recalled.items() if memories]

    def set_up(self) -> Verdict:
        self.system.check_setup(self.subject.options)
        return Verdict("PASS", "nothing is missing")

    def write(self) -> Verdict:
        with self.short.in_use() as store:
            store.fill(self.short_talk)
            seconds = store.settle()
            abouts = store.about()
        layout = "a store for each speaker" if len(abouts) > 1 else None
        said = [f"settled in {seconds:.1f} s", abouts[0].version, abouts[0].mode, layout]
        warnings = tuple(text for about in abouts for text in about.warnings)
        return Verdict("PASS", "; ".join(filter(None, said)), warnings)

    def recall(self) -> Verdict:
        try:
            with self.short.in_use() as store:
                budgets = (2048, 2048, 512, 512, None, None)
                for fact, budget in zip(self.short_talk.facts, budgets, strict=True):
                    self.recalled[fact] = store.recalls(fact, budget)
        except CallFailed as error:
            if not (error.retry or self.found) and self.lives_in_the_instance():
                return Verdict("FAIL", f"{LOST_WITH_THE_INSTANCE} The new one said: {error}")
            raise
        if not self.found and self.subject.traits.delivers == "nothing":
            return Verdict("PASS", "returns nothing, by design")
        if not self.found and self.lives_in_the_instance():
            return Verdict("FAIL", LOST_WITH_THE_INSTANCE)
        user = sentinels.SECOND if self.subject.roles == "second-is-user" else sentinels.FIRST
        count = sum(fact.turn.speaker == user for fact in self.found)
        by = "the instance that was filled" if self.system.in_memory else "a new instance"
        detail = f"{count} of 3 facts of {user}'s found by {by}"
        return Verdict("PASS" if count == 3 else "PARTIAL" if self.found else "FAIL", detail)

    def lives_in_the_instance(self) -> bool:
        """Fills another store, because the instance that filled the first is gone."""
        if self.system.in_memory:
            return False
        store, fact = self.new_store(), self.short_talk.facts[0]
        try:
            with store.in_use():
                store.fill(self.short_talk)
                store.settle()
                was_found = bool(store.recalls(fact))
        except CallFailed:
            return False
        return was_found and not _recalls_without_error(store, fact)

    def speakers(self) -> Verdict:
        if not self.found:
            return Verdict("PASS", "nobody to recall")
        return contexts.speakers(self.recalled, sees_memories=not self.subject.answers)

    def dates(self) -> Verdict:
        if self.subject.answers:
            with self.short.in_use() as store:
                return contexts.date_in(store.answer(sentinels.DATE_QUESTION))
        return contexts.dates(self.recalled) if self.found else Verdict("PASS", "nothing to date")

    def isolation(self) -> Verdict:
        with self.long.in_use() as store:
            store.fill(self.long_talk)
            store.settle()
        with self.long.in_use() as long, self.short.in_use() as short:
            if any(map(long.recalls, self.found[:3])) or short.recalls(self.long_talk.facts[0]):
                scope = "scope all calls by store.name"
                return Verdict("FAIL", f"one store returns another's facts: {scope}")
        return Verdict("PASS", "two stores cannot see each other")

    def budget(self) -> Verdict:
        if not self.subject.traits.takes_budget:
            return Verdict("PASS", "it takes none")
        with self.long.in_use() as store:
            results = {f: store.results_for(f, contexts.BUDGET) for f in self.long_talk.facts}
            broad = store.search(Query(sentinels.BROAD_QUESTION, sentinels.ASKED, contexts.BUDGET))
            return contexts.budget(results, broad, store.memories())

    def abilities(self) -> Verdict:
        with self.short.in_use() as store:
            held = store.memories()
        if held is not None and not all(fact.among(held) for fact in self.found):
            return Verdict("PARTIAL", "memories() leaves out a fact that search() finds")
        pairs = [(fact, memory) for fact, found in self.recalled.items() for memory in found]
        quotes = [fact.turn.text in one_line(memory.text) for fact, memory in pairs]
        if self.system.verbatim and not self.subject.answers and pairs and not any(quotes):
            return Verdict("PARTIAL", "it is declared verbatim, but rewrites the turns")
        written = self.subject.adds(self.short_talk)[0]
        own = {session.id for session in written} | {fact.turn.id for fact in self.recalled}
        able = {
            "answers by itself": self.subject.answers,
            "lists its memories": held is not None,
            "cites its sources": any(own.intersection(memory.source_ids) for _, memory in pairs),
            "reports when it has settled": self.system.settled is not System.settled,
            "consolidates": self.system.consolidate is not System.consolidate,
        }
        return Verdict("PASS", ", ".join(name for name, has in able.items() if has) or "none")

    def drop(self) -> Verdict:
        with self.new_store().in_use() as empty:
            empty.fill(Talk([], []))
        for store in (empty, self.long):
            _drop(store)
            store.handles.clear()
        with self.short.in_use() as store:
            if self.found and not any(map(store.recalls, self.found)):
                return Verdict("FAIL", "dropping one store emptied another")
        _drop(self.short)
        _drop(self.short)
        if not self.system.deletes:
            return Verdict("PASS", "it cannot delete, so its stores stay")
        self.short.remove_files()
        self.short.patience = self.patience.model_copy(update={"attempts": 1})
        deadline = time.monotonic() + min(DELETION_SECONDS, self.patience.settle_timeout)
        # One fact of each speaker, who may have a part each.
        asked = {fact.turn.speaker: fact for fact in self.found}.values()
        while any(_recalls_without_error(self.short, fact) for fact in asked):
            if time.monotonic() > deadline:
                names = ", ".join(self.short.handles)
                return Verdict("PARTIAL", f"the facts in {names} can still be found after drop()")
            time.sleep(min(1, self.patience.first_wait))
        return Verdict("PASS", "drops a filled, an empty and an already dropped store")

    def clean_up(self) -> None:
        left: list[str] = []
        for store in self.stores:
            with closing(store):
                left += store.drop_what_it_can()
        if left and not any(f.name == "drop" and f.status == "PASS" for f in self.findings):
            detail = f"could not drop {', '.join(left)}, which may still exist"
            self.findings.append(Finding("clean-up", "FAIL", detail))

    def new_store(self) -> Scratch:
        name = f"{self.name}-{len(self.stores) + 1}"
        self.stores.append(Scratch(self.subject, name, self.folder, self.meter, self.patience))
        return self.stores[-1]


def _drop(store: Scratch) -> None:
    with store.in_use():
        store.drop()


def _recalls_without_error(store: Scratch, fact: Sentinel) -> bool:
    try:
        with store.in_use():
            return bool(store.recalls(fact))
    except (CallFailed, OperatorError):
        return False
