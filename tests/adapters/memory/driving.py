"""Driving one store of a system, as the harness does."""

from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from memtrial import ChatSession, Turn
from memtrial.adapters.memory.driver import Driver
from memtrial.adapters.meter import StoreMeter
from memtrial.core.spec import Patience
from memtrial.trial.folder.upgrade import format_1
from tests.running import load_system

QUICK = Patience(attempts=3, first_wait=0.001, settle_timeout=5)
DATE = datetime(2023, 5, 8, 13, 56)


class OnePart(Driver):
    """The driver of a store that has one part, whose files are in `path`."""

    def __init__(self, system, options, path, patience, handle=None, used=None):
        meter = StoreMeter(([] if used is None else used).append, lambda: None)
        self.part = path.name
        handles = {self.part: handle or {}}
        super().__init__(system.__name__, system, options, path.parent, handles, meter, patience)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
        self.meter.close()

    @property
    def store(self):
        return self.instance(self.part).store

    def open(self):
        super().open(self.part)
        return self.store.handle

    def add(self, session):
        self.call(self.part, "add", session)

    def call_tool(self, name, arguments, writes=False):
        method = "call_writing_tool" if writes else "call_reading_tool"
        found = super().call_tool(method, self.handles, name, arguments)
        return (found, 0) if isinstance(found, Exception) else found[:2]

    def search(self, query):
        return super().search(query)[:2]


def chat(*texts, date=DATE, id="S1"):
    turns = (Turn(f"D1:{n}", "Ada", text) for n, text in enumerate(texts, 1))
    return ChatSession(id, date, tuple(turns))


def handicaps(findings):
    """The warnings that a check found by itself, without those that `about()` gave."""
    steps = [finding.name for finding in findings]
    return [each.detail for each in findings[steps.index("recall") :] if each.name == "warning"]


def former(name):
    """The options that a folder of format 1 runs with, but for its waits."""
    return {
        key: value for key, value in format_1("options")[name].items() if key != "grace_seconds"
    }


@contextmanager
def driven(name, *sessions, patience=QUICK, **options):
    """An open store. With `sessions` it is filled and settled, and searched by a new instance."""
    system = load_system(name)
    if "grace_seconds" in system.Options.model_fields:
        options.setdefault("grace_seconds", 0)
    checked = system.Options.parse(options, name)
    system = system.with_options(checked)
    with OnePart(system, checked, Path("store-1"), patience) as driver:
        driver.open()
        for session in sessions:
            driver.add(session)
        if sessions:
            driver.settle()
            driver.close()
        yield driver
