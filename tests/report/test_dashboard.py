from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
import resvg_py

from memtrial import open_trial
from memtrial.cli.result_commands import save_and_print
from memtrial.core.errors import InputError
from memtrial.report.html import as_picture
from tests.report.pages import LABELS, MARKUP, crowded_trial, hostile_trial
from tests.trials import build_trial


def draw(folder, name):
    trial = open_trial(folder)
    save_and_print(trial, trial.summary(), "terminal", Path(name))
    return Path(name).read_bytes()


def words(svg):
    return " ".join(" ".join(ElementTree.fromstring(svg).itertext()).split())


def test_the_dashboard_has_the_figures_and_labels_and_keeps_text_as_text(tmp_path):
    folder = hostile_trial(tmp_path / "t")
    summary, text = open_trial(folder).summary(), words(draw(folder, "a.svg"))
    assert "VERIFIED · directional: one run" in text
    assert all(f"{line.mean:.3f}" in text for line in summary.leaderboard)
    assert f"D{MARKUP}" in text
    assert draw(folder, "new/a.PNG").startswith(b"\x89PNG")


def test_every_label_is_whole_and_ends_before_its_figure_and_has_a_mark_of_its_own(tmp_path):
    trial = open_trial(crowded_trial(tmp_path / "t"))
    svg = ElementTree.fromstring(trial.picture(trial.summary(), Path("a.svg")))
    lines = [text.text for text in svg.findall("{*}text[@x='76']")]
    assert all("".join(lines).count(label) == 2 for label in LABELS)
    # A wide character is as wide as the font is high, and a figure begins at 315.
    assert all(76 + 13.5 * sum(not c.isascii() for c in line) < 315 for line in lines)
    marks = {(path.get("class").split()[0], path.get("d")) for path in svg.iterfind(".//{*}path")}
    assert len(marks) == 10


def test_the_png_has_its_text_on_a_machine_without_fonts(tmp_path, monkeypatch):
    bare = partial(resvg_py.svg_to_bytes, skip_system_fonts=True)
    monkeypatch.setattr(resvg_py, "svg_to_bytes", bare)
    svg = draw(build_trial(tmp_path / "t", {"a": 1}, conversations=2), "a.svg").decode()
    texts = (svg, svg.replace("VERIFIED", "REFUSED"), svg.replace("Made with", "Drawn by"))
    assert len({as_picture(text, Path("a.png")) for text in texts}) == 3


def test_the_dashboard_of_an_unverified_trial_has_no_ranking(tmp_path):
    folder = build_trial(tmp_path / "t", {"a": 1}, conversations=2, edit=lambda c: c.fail_judge())
    text = words(draw(folder, "a.svg"))
    assert "VERIFICATION FAILED" in text
    assert "Leaderboard" not in text


def test_a_file_that_cannot_be_a_dashboard_is_refused(tmp_path):
    Path("folder.svg").mkdir()
    with pytest.raises(InputError, match=r"folder\.svg"):
        draw(build_trial(tmp_path / "t", {"a": 1}, conversations=1), "folder.svg")
