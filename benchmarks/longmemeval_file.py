"""Write a seeded file of LongMemEval's shape, by default as large as its S file.

    python benchmarks/longmemeval_file.py generated.json

The text is made-up words with one planted fact for each question. It measures time and memory;
a score on it says nothing about a system.
"""

import json
import random
from datetime import datetime, timedelta
from itertools import accumulate, product
from pathlib import Path

import typer

TYPES = (
    *("single-session-user", "single-session-assistant", "single-session-preference"),
    *("multi-session", "temporal-reasoning", "knowledge-update"),
)
SESSION_TOKENS = 2400
TURNS = 10
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
WORDS = ["".join(parts) for size in (1, 2, 3) for parts in product(SYLLABLES, repeat=size)][:30_000]
# Zipf's law, so that an index has both common and rare words.
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def filler(rng: random.Random, characters: int) -> str:
    words = rng.choices(WORDS, cum_weights=WEIGHTS, k=characters // 3)
    return " ".join(words)[:characters].rstrip()


def record(number: int, tokens: int, rng: random.Random) -> dict[str, object]:
    count = max(1, round(tokens / SESSION_TOKENS))
    pair = tokens * 4 // count // (TURNS // 2)
    sessions: list[list[dict[str, object]]] = [
        [
            {"role": role, "content": filler(rng, int(pair * share))}
            for _ in range(TURNS // 2)
            for role, share in (("user", 0.12), ("assistant", 0.88))
        ]
        for _ in range(count)
    ]
    ids = [f"filler_{rng.getrandbits(32):08x}" for _ in sessions]
    start = datetime(2023, 5, 1)
    dates = [start + timedelta(minutes=rng.randrange(28 * 24 * 60)) for _ in sessions]
    name = f"{number:08x}" + ("_abs" if number % 17 == 16 else "")
    thing, code, holder = (
        rng.choice(WORDS[-5000:]),
        rng.randrange(1000, 10_000),
        rng.randrange(count),
    )
    ids[holder] = f"answer_{name}"
    answerable = not name.endswith("_abs")
    if answerable:
        turn = sessions[holder][2 * rng.randrange(TURNS // 2)]
        turn.update(content=f"The code of my {thing} is {code}. {turn['content']}", has_answer=True)
    return {
        "question_id": name,
        "question_type": TYPES[number % len(TYPES)],
        "question": f"What is the code of my {thing}?",
        "answer": code if answerable else "The code was never mentioned.",
        "question_date": "2023/05/30 (Tue) 23:40",
        "answer_session_ids": [ids[holder]],
        "haystack_session_ids": ids,
        "haystack_dates": [f"{date:%Y/%m/%d (%a) %H:%M}" for date in dates],
        "haystack_sessions": sessions,
    }


def write(path: Path, histories: int = 500, tokens: int = 115_000, seed: int = 0) -> None:
    rng = random.Random(seed)
    with path.open("w", encoding="utf-8") as file:
        file.write("[\n")
        for number in range(histories):
            file.write(",\n" * bool(number) + json.dumps(record(number, tokens, rng), indent=4))
        file.write("\n]\n")


if __name__ == "__main__":
    typer.run(write)
