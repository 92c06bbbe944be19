"""The manual's commands, as they are written, with loopback models."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from memtrial import open_trial
from tests.commands import ROOT
from tests.generating.writer import EXAMPLE, reply
from tests.running import dataset
from tests.servers.extraction import extract

DOCS = ROOT / "docs"
BLOCK = re.compile(r"(?:`(?P<file>\S+)`:\n\n)?```(?P<kind>\w+)\n(?P<text>.*?)```", re.S)


# A path is followed in one folder, since later pages use what earlier ones made.
PATHS = {
    "concepts": [
        *("concepts/trials.md", "concepts/systems.md", "concepts/models.md", "concepts/report.md"),
        *("method/statistics.md", "reference/files.md", "reference/results.md"),
    ],
    "choose": ["guides/choose.md", "guides/generating.md"],
    "develop": ["guides/develop.md"],
    "publish": ["guides/publish.md"],
    "others": ["guides/adapters.md", "guides/probes.md", "guides/importing.md"],
}


def blocks(*pages):
    """Those that name a file, and the commands that need no download, server or terminal."""
    found = (block for page in pages for block in BLOCK.finditer((DOCS / page).read_text()))
    return [b for b in found if b["file"] or (b["kind"] == "sh" and "# Needs" not in b["text"])]


def follow(memtrial, path, smaller=()):
    """Save its files, make its edits and run its commands. `smaller` replaces text in the files."""
    results = []
    for block in blocks(*PATHS[path]):
        text = block["text"]
        if block["kind"] == "sh":
            results += [memtrial(*shlex.split(line)[1:]).ok() for line in text.splitlines()]
        elif block["kind"] == "diff":
            old, new = (line[1:] for line in text.splitlines())
            Path(block["file"]).write_text(Path(block["file"]).read_text().replace(old, new))
        else:
            for old, new in smaller:
                text = text.replace(old, new)
            Path(block["file"]).write_text(text)
    return results


def test_every_page_with_commands_is_on_a_path():
    pages = [page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md")]
    with_commands = {page for page in pages if any(b["kind"] == "sh" for b in blocks(page))}
    assert with_commands == {page for path in PATHS.values() for page in path}


@pytest.mark.slow
def test_the_concepts(memtrial, model_server):
    follow(memtrial, "concepts")
    rejudged = open_trial("results/rejudged")
    assert set(rejudged.calls()["stage"].to_pylist()) == {"judge"}
    assert Path("dashboard.png").is_file() and Path("trial.xlsx").is_file()


@pytest.mark.slow
def test_checking_probing_and_importing(memtrial):
    follow(memtrial, "others")
    assert open_trial("results/imported").summary().leaderboard[0].system == "mine"


@pytest.mark.slow
def test_choosing_a_memory(memtrial, model_server):
    shutil.copy(EXAMPLE, "logs.jsonl")
    model_server.reply = lambda call: (extract if "## New Messages" in call.prompt else reply)(call)
    follow(memtrial, "choose")
    assert Path("results/choice/recommendation.html").is_file()
    assert len(open_trial("results/choice").summary().leaderboard) == 4
    assert "length" in Path("results/changes/report.md").read_text()


@pytest.mark.slow
def test_developing_a_memory(memtrial):
    _, edited, *_ = follow(memtrial, "develop")
    first, second = (open_trial(f"results/{n}").summary() for n in ("first", "second"))
    assert "gained" in edited.out and second.metadata.carried_from[0].systems == ["bm25"]
    before, after = (
        each.score(("Mine", 512), "evidence_recall", "overall") for each in (first, second)
    )
    assert after.mean > before.mean
    stores = "SELECT count(DISTINCT store) FROM ingests WHERE system LIKE 'Mine rec%'"
    assert open_trial("results/sweep").sql(stores)[0][0].as_py() == first.conversations


@pytest.mark.slow
def test_publishing_a_comparison(memtrial, model_server, monkeypatch):
    monkeypatch.setenv("MEMTRIAL_MIRROR_URL", "http://127.0.0.1:1")
    model_server.reply = extract
    dataset(2)
    follow(memtrial, "publish", [("locomo", "data.json"), ("runs: 5", "runs: 2")])
    panel = open_trial("results/panel")
    assert len(panel.summary().panel.judges) == 3
    assert set(panel.calls()["stage"].to_pylist()) == {"judge"}
    assert Path("figure.svg").is_file() and Path("rows.csv").is_file()
