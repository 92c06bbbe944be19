"""The README's curve: the free baselines and the MCP presets on ever longer synthesized histories.

    python benchmarks/lengths.py [--output DIR] [--people 3] [--system NAME]...

A system goes on to the next length, ten times the last, while that is expected to keep its total
within an hour of processor time. The same command resumes. It draws DIR/lengths.svg.
"""

import json
from collections.abc import Iterator
from math import inf
from pathlib import Path

import typer
from measuring import MEMTRIAL, measure

import memtrial
from memtrial.report import wording as w
from memtrial.report.charts import Axis, Plot, Point, Series, shares, short
from memtrial.report.html import as_picture, render
from memtrial.scoring.summary import Summary

SYSTEMS = [
    *("mempalace", "mcp-memory-service", "mcp-memory"),
    *("hybrid", "dense", "bm25-context", "bm25", "window"),
]
LENGTHS = (10_000, 100_000, 1_000_000, 10_000_000)
HOUR = 3600


def main(
    output: Path = Path("results/lengths"), people: int = 3, system: list[str] = SYSTEMS
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    print("| System | Length | Recall | Stale | Forgotten | Failed | Processor time |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    series = []
    for style, name in enumerate(system):
        points = []
        for length, summary, seconds in trials(output, name, people):
            [line] = summary.leaderboard
            points.append(Point(length, line.mean, name, line.ci_low, line.ci_high))
            outdated = (
                summary.score(line.key, metric, "overall")
                for metric in ("stale_context", "forgotten_context")
            )
            cells = [w.share(each and each.mean) for each in (line, *outdated)]
            cells += [str(sum(each.failed for each in summary.coverage)), w.seconds(seconds)]
            print(f"| `{name}` | {length:,} | {' | '.join(cells)} |", flush=True)
        series.append(Series(name, style, points))
    draw(series, output / "lengths.svg")


def trials(output: Path, system: str, people: int) -> Iterator[tuple[int, Summary, float]]:
    """Each length that the system reaches, with its results and the processor time that it took."""
    spent, before = 0.0, inf
    for length in LENGTHS:
        name, dataset = f"{system}-{length}", output / f"{length}.jsonl"
        if not dataset.exists():
            measure(*MEMTRIAL, "synthesize", "-o", dataset, "--people", people, "--tokens", length)
        if not (timing := output / f"{name}.seconds").exists():
            spec = {"dataset": str(dataset.resolve()), "systems": [system], "ingest_concurrency": 1}
            (file := output / f"{name}.yaml").write_text(json.dumps(spec))
            measured = measure(*MEMTRIAL, "run", file, "-o", output / name)
            timing.write_text(f"{measured.cpu_seconds:.0f}")
        seconds = float(timing.read_text())
        yield length, memtrial.open_trial(output / name).summary(), seconds
        spent += seconds
        # Some systems take more than ten times as long for ten times the length.
        if spent + seconds * max(10, seconds / before) > HOUR:
            return
        before = seconds


def draw(series: list[Series], file: Path) -> None:
    reached = sorted({point.x for each in series for point in each.points})
    ticks = [(length, short(length)) for length in reached]
    x = Axis("tokens of history (log scale)", reached[0] / 1.15, reached[-1] * 1.1, ticks, True)
    note = "Synthesized histories. Whiskers are 95% intervals."
    plot = Plot("Evidence recall against length", x, shares(), series, note=note, names_lines=True)
    file.write_bytes(as_picture(render("plot.svg", plot=plot), file))


if __name__ == "__main__":
    typer.run(main)
