"""`memtrial run` on a preset, against a bare client of the MCP SDK that makes the same calls.

python benchmarks/mcp_overhead.py locomo10.json [--preset mempalace] [--conversations 2]

The bare client starts one server for each conversation, adds its turns, asks its questions and
ends the server. All else is memtrial's: the command's start, the look for lost writes, scoring and
the report. `serve` is running, and one store is open at a time.
"""

import asyncio
import json
import os
import time
from pathlib import Path

import typer
from mcp import Client, StdioServerParameters, stdio_client
from measuring import MEMTRIAL, background, free_port, measure, scratch

from memtrial import Query, open_trial
from memtrial.adapters.memory.kit.mapping import fill, placeholders
from memtrial.adapters.memory.loader import SystemLoader
from memtrial.adapters.memory.systems.mcp_client import program_of
from memtrial.data.datasets.dataset import open_dataset
from memtrial.trial.attempt.blinding import Blinded

BUDGET = 2048


def calls_for(conversation, asked: set[str], options) -> list[tuple[str, dict]]:
    blinded, add, search = Blinded(conversation), options.add, options.search
    calls = [
        (add.tool, fill(add.arguments, values))
        for session in blinded.sessions(blinded.users("first-is-user"), "session")
        for values in options.add_values("store", session, placeholders(add.arguments))
    ]
    queries = (Query(q.text, q.date, BUDGET) for q in conversation.questions if q.id in asked)
    return calls + [
        (search.tool, fill(search.arguments, options.search_values(q))) for q in queries
    ]


async def bare(server: StdioServerParameters, calls: list[tuple[str, dict]]) -> float:
    started = time.monotonic()
    with Path(os.devnull).open("w") as log:
        async with Client(stdio_client(server, log), validate_tool_results=False) as client:
            for tool, values in calls:
                await client.call_tool(tool, values)
    return time.monotonic() - started


def main(dataset: Path, preset: str = "mempalace", conversations: int = 2) -> None:
    system = SystemLoader().load(preset).system
    options = system.Options()
    system.check_setup(options)
    with scratch() as folder, background(*MEMTRIAL, "serve", "--port", free_port(), cwd=folder):
        spec = {"dataset": str(dataset.resolve()), "limit": conversations, "systems": [preset]}
        (folder / "spec.yaml").write_text(json.dumps(spec | {"ingest_concurrency": 1}))
        ours = measure(*MEMTRIAL, "run", folder / "spec.yaml", "-o", folder / "trial").seconds
        rows = open_trial(folder / "trial").rows().to_pylist()
        asked, theirs = {row["question_id"] for row in rows}, 0.0
        for each in open_dataset(str(dataset)).conversations():
            if each.id in {row["conversation_id"] for row in rows}:
                program = program_of(options, folder / each.id, "store")
                theirs += asyncio.run(bare(program, calls_for(each, asked, options)))
    print(f"{preset}: memtrial {ours:.1f} s, bare client {theirs:.1f} s: {ours / theirs - 1:+.1%}")


if __name__ == "__main__":
    typer.run(main)
