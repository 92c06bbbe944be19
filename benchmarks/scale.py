"""Time and memory of the commands, from the demo to a trial of the public preset's size.

    python benchmarks/scale.py [--dataset locomo10.json] [--runs 10]

Every trial uses the extractive reader, so this measures the harness alone.
"""

import sys

import typer
from measuring import MEMTRIAL, ROOT, measure, scratch

TIERS = [part for budget in (512, 1024, 2048, 4096) for part in ("--budget", budget)]
BASELINES = ("none", "window", "bm25", "bm25-context", "full", "oracle")
# Five budgeted systems that need no model, so that no system's own speed is in the figure.
FIVE_SYSTEMS = """
systems:
  - window
  - bm25
  - bm25-context
  - {name: bm25, label: bm25-pairs, unit: pair}
  - {name: bm25-context, label: bm25-context-pairs, unit: pair}
"""


def main(dataset: str = "locomo", runs: int = 10, longmemeval: bool = True) -> None:
    print("| Work | Time | Peak memory |\n|---|--:|--:|")
    with scratch() as folder:
        report("`--help`", "--help")
        report("The demo, creating Prefect's database", "run", "-o", folder / "first")
        report("The demo", "run", "-o", folder / "demo")

        systems = [part for name in BASELINES for part in ("-s", name)]
        locomo = ("--dataset", dataset, *TIERS)
        report(
            "LoCoMo, six baselines, four budgets", "run", *locomo, *systems, "-o", folder / "six"
        )
        report("`report` on it", "report", folder / "six")

        (folder / "five.yaml").write_text(FIVE_SYSTEMS)
        for size in sorted({1, runs}):
            five = ("run", folder / "five.yaml", *locomo, "--runs", size, "-o", folder / f"{size}")
            report(f"LoCoMo, five systems, four budgets, runs: {size}", *five)
        report("The same command again", *five)
        report("`report` on it", "report", folder / f"{runs}")

        if longmemeval:
            file = folder / "longmemeval.json"
            measure(sys.executable, ROOT / "benchmarks" / "longmemeval_file.py", file)
            generated = ("run", "--dataset", file, "-s", "bm25", "-o", folder / "generated")
            report("A generated file of LongMemEval-S's size, `bm25`", *generated)


def report(work: str, *arguments: object) -> None:
    measured = measure(*MEMTRIAL, *arguments)
    digits = 2 if measured.seconds < 1 else 1
    print(
        f"| {work} | {measured.seconds:.{digits}f} s | {measured.megabytes:,.0f} MB |", flush=True
    )


if __name__ == "__main__":
    typer.run(main)
