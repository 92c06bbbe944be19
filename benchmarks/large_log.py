"""The time and memory that `memtrial generate --plan` takes to read a large log.

The log is of traces that each repeat their chat so far, with the users' chats interleaved.

    python benchmarks/large_log.py --megabytes 1000
"""

import argparse
import json
import random
from itertools import count
from pathlib import Path

from measuring import MEMTRIAL, measure, scratch

EXCHANGES = 6


def write_log(path: Path, megabytes: int, users: int) -> int:
    """Gives the number of records."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 9))) for _ in range(5000)]
    text = " ".join(chance.choices(words, k=1_000_000))

    def said(role: str, length: int) -> dict[str, str]:
        start = chance.randrange(len(text) - length)
        return {"role": role, "content": text[start : start + length]}

    with path.open("w") as file:
        for chat in count():
            if file.tell() >= megabytes * 10**6:
                return chat * EXCHANGES
            ids = {"user_id": f"user-{chance.randrange(users)}", "session_id": f"chat-{chat}"}
            messages = [{"role": "system", "content": text[:400]}]
            for exchange in range(EXCHANGES):
                messages += [said("user", 200), said("assistant", 900)]
                when = 1_700_000_000 + 300 * chat + 60 * exchange
                file.write(json.dumps(ids | {"timestamp": when, "messages": messages}) + "\n")
    raise AssertionError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--users", type=int, default=5000, help="in the log")
    arguments = parser.parse_args()
    with scratch() as folder:
        records = write_log(log := folder / "log.jsonl", arguments.megabytes, arguments.users)
        options = ("--writer", "openai:gpt-4o-mini", "-o", folder / "ours.jsonl", "--plan")
        taken = measure(*MEMTRIAL, "generate", log, *options)
    print(f"{records:,} records: {taken.seconds:.0f} s, {taken.megabytes:.0f} MB of memory")


if __name__ == "__main__":
    main()
