"""Whether a system keeps the contract, shown on scratch stores. `memtrial check` runs the same."""

import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from ...core.errors import CallFailed, OperatorError
from ...core.language.context import one_line, render
from ...core.records import EvidenceQuery, Memory, Query
from ...core.settings import redact, switch_telemetry_off
from ...core.spec import Patience
from ...core.traits import ORDINARY, Traits, traits_of
from ..meter import StoreMeter
from . import sentinels
from .contract import Options, System
from .driver import Driver
from .registry import load_system
from .sentinels import Sentinel

Status = Literal["PASS", "PARTIAL", "FAIL"]
PATIENCE = Patience(attempts=3)
# Some services only queue a deletion.
DELETION_SECONDS = 30


@dataclass(frozen=True)
class Finding:
    name: str
    status: Status
    detail: str


def worst(findings: list[Finding]) -> Status:
    order: list[Status] = ["PASS", "PARTIAL", "FAIL"]
    return max((finding.status for finding in findings), key=order.index, default="PASS")


def check_conformance(
    system: type[System] | str,
    options: Mapping[str, Any] | None = None,
    patience: Patience | Mapping[str, float] = PATIENCE,
) -> list[Finding]:
    """Raise `AssertionError` unless `system`, a class or a name, keeps the adapter contract."""
    switch_telemetry_off()
    loaded = load_system(system) if isinstance(system, str) else system
    checked = loaded.Options.parse(dict(options or {}), f"options of {loaded.__name__}")
    traits = traits_of(system) if isinstance(system, str) else ORDINARY
    findings = examine(loaded, checked, Patience.parse(patience, "patience"), traits)
    if faults := [f"{f.status} {f.name}: {f.detail}" for f in findings if f.status != "PASS"]:
        raise AssertionError("\n".join([f"{loaded.__name__} does not keep the contract:", *faults]))
    return findings


def examine(
    system: type[System], options: Options, patience: Patience, traits: Traits
) -> list[Finding]:
    """The findings, up to the first failure. Scratch stores are dropped whatever happens."""
    with (
        TemporaryDirectory(prefix="memtrial-check-", ignore_cleanup_errors=True) as folder,
        closing(StoreMeter(lambda usage: None, lambda: None)) as meter,
    ):
        examination = _Examination(system, options, patience, traits, Path(folder), meter)
        try:
            examination.run()
        finally:
            examination.clean_up()
        return examination.findings


@dataclass
class _Examination:
    system: type[System]
    options: Options
    patience: Patience
    traits: Traits
    folder: Path
    meter: StoreMeter

    def __post_init__(self) -> None:
        self.facts, self.decoy = sentinels.three_facts(), sentinels.decoy()
        scratch = f"memtrial-check-{secrets.token_hex(6)}"
        self.first, self.second, self.empty = (f"{scratch}-{number}" for number in (1, 2, 3))
        self.handles: dict[str, dict[str, Any]] = {}
        self.recalled: dict[Sentinel, list[Memory]] = {}
        self.findings: list[Finding] = []

    def run(self) -> None:
        steps: dict[str, Callable[[], tuple[Status, str]]] = {
            "set-up": self.set_up,
            "write": self.write,
            "recall": self.recall,
            "isolation": self.isolation,
            "dates": self.dates,
            "abilities": self.abilities,
            "drop": self.drop,
        }
        for name, step in steps.items():
            try:
                status, detail = step()
            except (CallFailed, OperatorError) as error:
                status, detail = "FAIL", str(error)
            # A system may swallow the refusal of its own model's key.
            if refused := self.meter.operator_error:
                status, detail = "FAIL", str(refused)
            self.findings.append(Finding(name, status, redact(detail)))
            if status == "FAIL":
                return

    def set_up(self) -> tuple[Status, str]:
        self.system.check_setup(self.options)
        return "PASS", "nothing is missing"

    def write(self) -> tuple[Status, str]:
        with self.filled(self.first, self.facts) as driver:
            seconds = driver.settle()
            about = driver.about()
        said = [f"settled in {seconds:.1f} s", about.version, about.mode]
        self.findings += [Finding("warning", "PASS", redact(text)) for text in about.warnings]
        return "PASS", "; ".join(filter(None, said))

    def recall(self) -> tuple[Status, str]:
        with self.driver(self.first) as driver:
            for fact, budget in zip(self.facts, (2048, 512, None), strict=True):
                if found := self.ask(driver, fact, budget):
                    self.recalled[fact] = found
        if self.traits.delivers == "nothing" and not self.recalled:
            return "PASS", "returns nothing, by design"
        count = len(self.recalled)
        detail = f"{count} of 3 facts found by a new instance"
        return "PASS" if count == 3 else "PARTIAL" if count else "FAIL", detail

    def isolation(self) -> tuple[Status, str]:
        with self.filled(self.second, [self.decoy]) as driver:
            driver.settle()
        with self.driver(self.second) as second, self.driver(self.first) as first:
            if any(self.ask(second, fact) for fact in self.facts) or self.ask(first, self.decoy):
                return "FAIL", "one store returns another's facts: scope all calls by store.name"
        return "PASS", "two stores cannot see each other"

    def dates(self) -> tuple[Status, str]:
        if not (found := [memory for memories in self.recalled.values() for memory in memories]):
            return "PASS", "nothing to date"
        year = sentinels.ASKED.year
        if late := [m.date for m in found if m.date and m.date.year > year]:
            return "PARTIAL", f"a fact from {year} came back dated {late[0].date()}"
        if any(str(year) in render(memory) for memory in found):
            return "PASS", "the conversation's dates reach the reader"
        return "PASS", "no date came back, so questions about time will suffer"

    def abilities(self) -> tuple[Status, str]:
        with self.driver(self.first) as driver:
            held = driver.memories()
        if held is not None and not all(fact.among(held) for fact in self.recalled):
            return "PARTIAL", "memories() leaves out a fact that search() finds"
        pairs = [(fact, memory) for fact, found in self.recalled.items() for memory in found]
        quotes = [fact.turn.text in one_line(memory.text) for fact, memory in pairs]
        if self.system.verbatim and pairs and not any(quotes):
            return "PARTIAL", "it is declared verbatim, but rewrites the turns"
        written = sentinels.sessions(self.facts, self.system.roles, self.system.unit)
        own = {session.id for session in written} | {fact.turn.id for fact in self.facts}
        able = {
            "lists its memories": held is not None,
            "cites its sources": any(own.intersection(memory.source_ids) for _, memory in pairs),
            "reports when it has settled": self.system.settled is not System.settled,
            "consolidates": self.system.consolidate is not System.consolidate,
        }
        return "PASS", ", ".join(name for name, has in able.items() if has) or "none"

    def drop(self) -> tuple[Status, str]:
        self.handles[self.empty] = {}
        with self.driver(self.empty) as driver:
            self.handles[self.empty] = driver.open()
        for name in (self.empty, self.second):
            self.drop_store(name)
            del self.handles[name]
        with self.driver(self.first) as driver:
            if self.recalled and not any(self.ask(driver, fact) for fact in self.recalled):
                return "FAIL", "dropping one store emptied another"
        self.drop_store(self.first)
        self.drop_store(self.first)
        if not self.system.deletes:
            return "PASS", "it cannot delete, so its stores stay"
        # The harness removes a dropped store's folder, which is all that a local one needs.
        shutil.rmtree(self.folder / self.first, ignore_errors=True)
        (self.folder / self.first).mkdir(exist_ok=True)
        deadline = time.monotonic() + min(DELETION_SECONDS, self.patience.settle_timeout)
        while self.still_recalls():
            if time.monotonic() > deadline:
                return "PARTIAL", f"the facts in {self.first} can still be found after drop()"
            time.sleep(min(1, self.patience.first_wait))
        return "PASS", "drops a filled, an empty and an already dropped store"

    def still_recalls(self) -> bool:
        try:
            with self.driver(self.first, attempts=1) as driver:
                return any(self.ask(driver, fact) for fact in list(self.recalled)[:1])
        except (CallFailed, OperatorError):
            return False

    def clean_up(self) -> None:
        left = []
        for name in self.handles:
            try:
                self.drop_store(name)
            except (CallFailed, OperatorError):
                left.append(name)
        if left and not any(f.name == "drop" and f.status == "PASS" for f in self.findings):
            detail = f"could not drop {', '.join(left)}, which may still exist"
            self.findings.append(Finding("clean-up", "FAIL", detail))

    def drop_store(self, name: str) -> None:
        with self.driver(name) as driver:
            driver.drop()

    def ask(self, driver: Driver, fact: Sentinel, budget: int | None = 2048) -> list[Memory]:
        query = Query(fact.question, sentinels.ASKED, budget)
        if self.traits.delivers == "evidence":
            query = EvidenceQuery(fact.question, evidence=frozenset({fact.turn.id}))
        return fact.among(driver.search(query)[0])

    @contextmanager
    def filled(self, name: str, facts: list[Sentinel]) -> Iterator[Driver]:
        # Noted first, so that a store whose `open` fails half way is dropped too.
        self.handles[name] = {}
        with self.driver(name) as driver:
            self.handles[name] = driver.open()
            for session in sentinels.sessions(facts, self.system.roles, self.system.unit):
                driver.add(session)
            yield driver

    def driver(self, name: str, **patience: int) -> Driver:
        """A new instance of the system, which knows only the store's name, folder and handle."""
        return Driver(
            self.system,
            name=name,
            path=self.folder / name,
            options=self.options,
            meter=self.meter,
            handle=self.handles[name],
            patience=self.patience.model_copy(update=patience),
        )
