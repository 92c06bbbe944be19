"""The guides' commands, as they are written, with loopback models."""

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

pytestmark = pytest.mark.slow
BLOCK = re.compile(r"(?:`(?P<file>\S+)`:\n\n)?```(?P<kind>\w+)\n(?P<text>.*?)```", re.S)


def follow(memtrial, guide, smaller=()):
    """Save its files, make its edits and run its commands. `smaller` replaces text in the files."""
    results = []
    for block in BLOCK.finditer((ROOT / "docs" / "guides" / guide).read_text()):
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


def test_choosing_a_memory(memtrial, model_server):
    shutil.copy(EXAMPLE, "logs.jsonl")
    model_server.reply = lambda call: (extract if "## New Messages" in call.prompt else reply)(call)
    follow(memtrial, "choose.md")
    assert Path("results/choice/recommendation.html").is_file()
    assert len(open_trial("results/choice").summary().leaderboard) == 4


def test_developing_a_memory(memtrial):
    _, edited, *_ = follow(memtrial, "develop.md")
    first, second = (open_trial(f"results/{n}").summary() for n in ("first", "second"))
    assert "gained" in edited.out and second.metadata.carried_from[0].systems == ["bm25"]
    before, after = (
        each.score(("Mine", 512), "evidence_recall", "overall") for each in (first, second)
    )
    assert after.mean > before.mean
    stores = "SELECT count(DISTINCT store) FROM ingests WHERE system LIKE 'Mine rec%'"
    assert open_trial("results/sweep").sql(stores)[0][0].as_py() == first.conversations


def test_publishing_a_comparison(memtrial, model_server):
    model_server.reply = extract
    dataset(2)
    follow(memtrial, "publish.md", [("locomo", "data.json"), ("runs: 5", "runs: 2")])
    panel = open_trial("results/panel")
    assert len(panel.summary().panel.judges) == 3
    assert set(panel.calls()["stage"].to_pylist()) == {"judge"}
    assert Path("figure.svg").is_file() and Path("rows.csv").is_file()
