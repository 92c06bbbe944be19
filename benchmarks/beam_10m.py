"""Time bm25 on one generated conversation of ten million tokens, in BEAM's Parquet layout.

    python benchmarks/beam_10m.py

The text is made-up words with a planted fact for each question. It measures time and memory; a
score on it says nothing about a system.
"""

import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import typer
from longmemeval_file import filler
from measuring import MEMTRIAL, measure, scratch

PLANS, SESSIONS, MESSAGES, QUESTIONS = 10, 10, 200, 20


def write(path: Path, tokens: int) -> None:
    rng, total = random.Random(0), PLANS * SESSIONS * MESSAGES
    messages = [
        {
            "id": id,
            "role": "assistant" if id % 2 else "user",
            "content": filler(rng, 4 * tokens // total),
            "time_anchor": None if id % MESSAGES else "March-15-2024",
        }
        for id in range(total)
    ]
    questions = []
    for number, id in enumerate(rng.sample(range(total), QUESTIONS)):
        messages[id]["content"] = f"My locker{number} opens with code{id}."
        asked = {"question": f"What opens my locker{number}?", "rubric": [f"code{id}"]}
        questions.append(asked | {"answer": f"code{id}", "source_chat_ids": [id]})
    batches = [{"turns": [messages[n : n + MESSAGES]]} for n in range(0, total, MESSAGES)]
    chat = [{f"plan-{n + 1}": batches[n * SESSIONS : (n + 1) * SESSIONS]} for n in range(PLANS)]
    literal = repr({"information_extraction": questions})
    row = {"conversation_id": "1", "chat": chat, "probing_questions": literal}
    pq.write_table(pa.Table.from_pylist([row]), path)


def main(tokens: int = 10_000_000) -> None:
    with scratch() as folder:
        write(data := folder / "10M.parquet", tokens)
        took = measure(*MEMTRIAL, "run", "--dataset", data, "-s", "bm25", "-o", folder / "trial")
    print(f"{tokens:,} tokens: {took.seconds:.0f} s, {took.megabytes:.0f} MB")


if __name__ == "__main__":
    typer.run(main)
