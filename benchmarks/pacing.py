"""A trial against an account's rate limits, with no setting and with the limits stated.

    python benchmarks/pacing.py [--dataset locomo10.json]

Each case has its own loopback server, whose buckets start full and refill over a real minute. The
cases mostly wait, so they run side by side.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import typer
from measuring import MEMTRIAL, ROOT, background, free_port, scratch

import memtrial

sys.path.append(str(ROOT))
from tests.servers.model_rules import Limits
from tests.servers.models import ModelServer

# Each with the number of questions that takes about four minutes of it.
ACCOUNTS = (({"tokens": 30_000, "requests": 500}, 50), ({"tokens": 10**6, "requests": 60}, 120))
CASES = {
    "bare 429s": {},
    "`Retry-After`": {"retry_after": True},
    "limit headers": {"announce": True},
    "bare 429s, limits stated": {},
}


def measure(folder: Path, dataset: str, limits: dict[str, int], questions: int, case: str) -> str:
    with ModelServer(latency=0.3) as server:
        account = server.limits = Limits(**limits, **CASES[case])
        command = [*MEMTRIAL, "run", "--dataset", dataset, "-s", "bm25", "-o", str(folder)]
        command += ["--limit", "1", "--questions", str(questions)]
        command += ["--reader", "openai:reader", "--judge", "openai:judge"]
        if stated := "stated" in case:
            command += [f"--{kind}-per-minute={limit}" for kind, limit in limits.items()]
        ended = subprocess.run(command, env=os.environ | server.env, capture_output=True, text=True)
        if ended.returncode:
            return f"{limits}, {case}: {ended.stderr[-1000:]}"
        # A stated limit is spread evenly, so it makes no use of the full bucket at the start.
        minutes = (server.last - server.first) / 60 + (not stated)
    used = max(getattr(account, kind) / limit / minutes for kind, limit in limits.items())
    lost = sum(bool(row["error_type"]) for row in memtrial.open_trial(folder).rows().to_pylist())
    cells = (f"{limits['tokens']:,}", limits["requests"], case, account.requests, account.refused)
    return "| " + " | ".join(map(str, (*cells, lost, f"{used:.0%}"))) + " |"


def main(dataset: str = "locomo") -> None:
    print("| Tokens | Requests | Server sends | Calls | 429s | Rows lost | Of the limit |")
    print("|--:|--:|---|--:|--:|--:|--:|")
    cases = [(*account, case) for account in ACCOUNTS for case in CASES]
    with (
        scratch() as folder,
        background(*MEMTRIAL, "serve", "--port", free_port(), cwd=folder),
        ThreadPoolExecutor(len(cases)) as threads,
    ):
        lines = [
            threads.submit(measure, folder / str(n), dataset, *case) for n, case in enumerate(cases)
        ]
        print(*(line.result() for line in lines), sep="\n")


if __name__ == "__main__":
    typer.run(main)
