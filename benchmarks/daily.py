"""From an edit of a small adapter to its comparison, on the demo and with `serve` running.

python benchmarks/daily.py [--edits 5]
"""

from statistics import median

import typer
from measuring import MEMTRIAL, background, free_port, measure, scratch

ADAPTER = """
import memtrial

class Mine(memtrial.System):
    in_memory = True

    def open(self):
        self.turns = []

    def add(self, session):
        for turn in session.turns:
            self.turns.append(memtrial.Memory(turn.text, (turn.id,), session.date, turn.speaker))

    def search(self, query):
        words = {{word for word in query.text.lower().split() if len(word) > {shortest}}}
        ranked = sorted(self.turns, key=lambda turn: -len(words & set(turn.text.lower().split())))
        return ranked[: query.limit or 20]

    def drop(self):
        pass
"""


def main(edits: int = 5) -> None:
    with scratch() as folder, background(*MEMTRIAL, "serve", "--port", free_port(), cwd=folder):
        file, times = folder / "mine.py", []
        file.write_text(ADAPTER.format(shortest=0))
        measure(*MEMTRIAL, "run", "-s", "bm25", "-s", f"{file}:Mine", "-o", folder / "0")
        for edit in range(1, edits + 1):
            file.write_text(ADAPTER.format(shortest=edit))
            again = ("--from", folder / f"{edit - 1}", "-o", folder / f"{edit}")
            times.append(measure(*MEMTRIAL, "run", "-s", f"{file}:Mine", *again).seconds)
    print(f"{median(times):.1f} s in the median, {min(times):.1f} to {max(times):.1f} s")


if __name__ == "__main__":
    typer.run(main)
