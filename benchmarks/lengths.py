"""The README's curve: the free baselines and the MCP presets on ever longer synthesized histories.

    python benchmarks/lengths.py [--output DIR] [--people 3] [--system NAME]...

A system goes on to the next length, ten times the last, while that is expected to keep its total
within an hour of processor time. The same command resumes.
"""

import json
from pathlib import Path

import typer
from measuring import MEMTRIAL, measure

SYSTEMS = [
    *("mempalace", "mcp-memory-service", "hybrid", "dense"),
    *("bm25-context", "bm25", "window", "mcp-memory"),
]
LENGTHS = (10_000, 100_000, 1_000_000, 10_000_000)
HOUR = 3600


def main(
    output: Path = Path("results/lengths"), people: int = 3, system: list[str] = SYSTEMS
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    for name in system:
        spent = 0.0
        for length in LENGTHS:
            seconds = run(output, name, length, people)
            spent += seconds
            if spent + 10 * seconds > HOUR:
                break


def run(output: Path, system: str, length: int, people: int) -> float:
    """Run one trial, unless that has been done. Returns the processor time that it took."""
    dataset, folder = output / f"{length}.jsonl", output / f"{system}-{length}"
    if not dataset.exists():
        measure(*MEMTRIAL, "synthesize", "-o", dataset, "--people", people, "--tokens", length)
    if not (timing := output / f"{folder.name}.seconds").exists():
        spec = {"dataset": str(dataset.resolve()), "systems": [system], "ingest_concurrency": 1}
        (file := output / f"{folder.name}.yaml").write_text(json.dumps(spec))
        timing.write_text(f"{measure(*MEMTRIAL, 'run', file, '-o', folder).cpu_seconds:.0f}")
    return float(timing.read_text())


if __name__ == "__main__":
    typer.run(main)
