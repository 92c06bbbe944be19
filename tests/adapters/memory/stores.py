"""Stores of a named system, driven as the harness drives them, with every metered call kept."""

from datetime import datetime
from uuid import uuid4

from memtrial.core.records import ChatSession, Turn
from memtrial.core.spec import Patience
from tests.adapters.memory.driving import OnePart
from tests.running import load_system

QUICK = Patience(attempts=3, first_wait=0)
MAY = datetime(2023, 5, 8, 13, 56)
CAT = ChatSession(
    "D1",
    MAY,
    (
        Turn("D1:1", "Ann", "I adopted a cat called Biscuit yesterday."),
        Turn("D1:2", "Bob", "I planted a pear tree.", "assistant"),
    ),
)
UNDATED = ChatSession("D2", None, (Turn("D2:1", "Ann", "My bicycle is green."),))
LONG = ChatSession("D3", MAY, (Turn("D3:1", "Ann", " ".join(f"w{i}" for i in range(8000))),))


def many(count, date=MAY):
    turns = (Turn(f"D4:{i}", "Ann", f"Note number n{i}.") for i in range(count))
    return ChatSession("D4", date, tuple(turns))


class ScratchStore:
    def __init__(self, system, folder, **options):
        self.system = load_system(system)
        self.options = self.system.Options.parse(options, system)
        self.name = f"memtrial-test-{uuid4().hex[:12]}"
        self.path = folder / self.name
        self.handle = {}
        self.usage = []

    def driver(self, usage=None):
        """A new instance of the system. Its calls go to `usage`, or else to `self.usage`."""
        used = self.usage if usage is None else usage
        return OnePart(self.system, self.options, self.path, QUICK, self.handle, used)

    def fill(self, *sessions):
        with self.driver() as driver:
            self.handle = driver.open()
            for session in sessions:
                driver.add(session)
            driver.settle()
            self.about = driver.about()
        return self

    def search(self, query):
        with self.driver() as driver:
            return driver.search(query)[0]

    def memories(self):
        with self.driver() as driver:
            return driver.memories()

    def drop(self):
        with self.driver() as driver:
            driver.drop()
