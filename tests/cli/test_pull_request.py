"""The kit for a pull request: the comment, the threshold, and the manual's workflow."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.commands import ROOT
from tests.report.pages import Parsed
from tests.trials import build_trial, make_questions

pytestmark = pytest.mark.slow

HOSTILE = (
    "@octocat é@org/team #12 GH-7 a/b#3 me@example.com :tada: <img src=x> | [a](https://example.com)"
    " www.example.com `c`\n# $x$"
)
ADAPTER = """
import memtrial
from .words import words

class Mine(memtrial.System):
    in_memory = True

    def open(self): self.turns = []
    def add(self, session): self.turns += session.turns
    def drop(self): pass
    def search(self, query):
        asked = words(query.text)
        best = sorted(self.turns, key=lambda t: -len(asked & words(t.text)) / len(t.text) ** 0.5)
        return [memtrial.Memory(turn.text) for turn in best]
"""
WORDS = "import re\ndef words(text): return set(re.findall(r'\\w{4,}', text.lower()))\n"


def rendered(markdown):
    return Parsed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


def pair_of_trials(skills, after, **size):
    build_trial(Path("a"), skills, **size)
    build_trial(Path("b"), skills | after, **size)


def test_the_comment_has_the_verdict_the_table_and_the_flips_with_text_as_text(offline):
    questions = [
        replace(q, question=HOSTILE[: 1 + n % 2 * 999]) for n, q in enumerate(make_questions())
    ]
    pair_of_trials({"@me|#1": 1.0, "bm25": 0.5}, {"@me|#1": 0.0}, questions=questions)
    comment = offline("compare", "a", "b", "--markdown", "--fail-on-regression").ok(1).out
    assert comment.startswith("### memtrial: 1 regression\n")
    page = rendered(comment)
    plain = {"h3", "p", "strong", "table", "thead", "tbody", "tr", "th", "td", "ul", "li"}
    assert {tag for tag, _ in page.tags} == plain
    assert not re.search(r"@\w|#\d|GH-\d|:tada:", page.text)
    assert "https://" not in comment and "www.e" not in comment
    text = page.text.replace("\u200b", "")
    [drop] = offline("compare", "a", "b", "--json").json["regressions"]
    assert drop["mean_b"] - drop["mean_a"] == pytest.approx(drop["difference"])
    assert (
        f"@me|#1 2048 {drop['mean_a']:.3f} {drop['mean_b']:.3f} {drop['difference']:+.3f}" in text
    )
    assert f"Lost {drop['flipped'][0]['question_id']} (1.00 to 0.00)" in text
    assert HOSTILE[:70] in text
    assert offline("compare", "a", "a", "--markdown").ok().out.startswith("### memtrial: no regr")
    offline("compare", "a", "b", "--markdown", "--json").ok(2)


def test_the_comment_stays_short_and_keeps_the_regression(offline):
    questions = [replace(q, question="@<" * 5000) for q in make_questions(1, 40)]
    skills = {f"{n}{'&' * 190}": 0.5 for n in range(22)} | {"last": 1.0}
    build_trial(Path("a"), skills, questions=questions)
    build_trial(Path("b"), skills | {"last": 0.0}, questions=questions, luck=1)
    comment = offline("compare", "a", "b", "--markdown").ok().out
    assert len(comment) < 16_000 and "Pairs not shown: 3." in comment
    assert re.search(r"\| last \|.*\| regression \|", comment)


def test_an_outage_is_never_commented_or_counted_as_a_pass(offline):
    build_trial(Path("a"), {"bm25": 0.9})
    build_trial(
        Path("b"), {"bm25": 0.9}, edit=lambda c: c.question.position % 9 or c.fail("timeout")
    )
    assert offline("compare", "a", "b", "--markdown").out.startswith("### memtrial: could not tell")
    assert "Could not tell" in offline("report", "b", "--fail-under", 0).ok(1).err


def test_the_threshold_holds_every_system_but_no_reference_line(offline):
    build_trial(Path("t"), {"none": 0.0, "window": 0.3, "bm25": 0.9}, conversations=2)
    means = {s["system"]: s["mean"] for s in offline("report", "t", "--json").json["leaderboard"]}
    assert means["none"] < means["window"] < means["bm25"]
    passed = offline("report", "t", "--json", "--fail-under", means["window"]).ok()
    assert passed.json["verified"] and passed.err.count("Passed") == 2
    above = ("report", "t", "--fail-under", means["window"] + 0.0001)
    assert "Failed: window at 2048" in offline(*above).ok(1).err
    offline(*above, "-s", "bm25").ok()
    assert 'Did you mean "bm25"' in offline(*above, "-s", "bm2").ok(2).err
    for wrong in (("--fail-under", 70), ("--fail-under", "nan"), ("-s", "bm25")):
        offline("report", "t", *wrong).ok(2)


@pytest.mark.parametrize(
    "trial",
    [{"skills": {"oracle": 1.0}}, {"skills": {"bm25": 1.0}, "edit": lambda c: c.fail_judge()}],
)
def test_a_trial_without_a_figure_to_hold_does_not_pass(offline, trial):
    build_trial(Path("t"), conversations=1, **trial)
    result = offline("report", "t", "--allow-incomplete", "--fail-under", 0).ok(1)
    assert "Could not tell" in result.err and "Passed" not in result.err


def test_the_manuals_workflow_fails_a_change_that_loses_recall(prefect_server):
    [text] = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/guides/pull-requests.md").read_text(), re.S
    )
    workflow = yaml.safe_load(text)
    steps = {s["name"]: s["run"] for s in workflow["jobs"]["memtrial"]["steps"] if "run" in s}
    env = os.environ | workflow["env"] | {"GITHUB_STEP_SUMMARY": "summary.md"}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"

    def shell(script):
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        return subprocess.run(command, env=env, text=True, capture_output=True)

    env |= {f"GIT_{role}_NAME": "test" for role in ("AUTHOR", "COMMITTER")}
    env |= {f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")}

    def commit(path, text):
        Path(path).write_text(text)
        shell("git add mylib; git commit -qm edit")

    # The base branch moves on after the change has left it, and only then has the adapter.
    shell("git init -qb main; mkdir mylib; touch mylib/__init__.py")
    commit("mylib/words.py", WORDS)
    shell("git checkout -qb change")
    commit("mylib/words.py", WORDS.replace("{4,}", "{40,}"))
    shell("git checkout -q main")
    commit("mylib/adapter.py", ADAPTER)
    env["GITHUB_SHA"] = shell("git merge -q --no-edit change; git rev-parse HEAD").stdout.strip()
    assert "vars." not in text and "secrets." not in text
    done = [shell(script) for script in steps.values() if re.search(r"^memtrial ", script, re.M)]
    assert [each.returncode for each in done] == [0, 0, 1, 1], [each.stderr for each in done]
    comment = Path("comment.md").read_text()
    assert comment.startswith("### memtrial: 1 regression") and "- Lost " in comment
    assert Path("summary.md").read_text() == comment and "comment.md" in steps["Comment"]
    assert "Failed: Mine at 512" in done[-1].stderr
    assert shell(steps["Hold the floor"].replace("change", "base")).returncode == 0
