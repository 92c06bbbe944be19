from memtrial import open_trial
from tests.probes.trials import files, ranked
from tests.report.pages import MARKUP, Parsed, hostile_trial
from tests.trials import build_trial


def test_a_trial_shows_its_leaderboard_with_text_as_text(tmp_path):
    trial = open_trial(hostile_trial(tmp_path))
    page, best = Parsed(trial._repr_html_()), f"{trial.summary().leaderboard[0].mean:.3f}"
    assert not {"img", "b", "script", "style"} & {tag for tag, _ in page.tags}
    for text in (page.text, str(trial)):
        assert f"S{MARKUP}" in text and best in text and "VERIFIED" in text
    assert "\x1b" not in str(trial) + repr(trial)
    assert repr(trial).startswith(f"<Trial {tmp_path}: S")


def test_an_unverified_trial_shows_the_gate_and_no_figure(tmp_path):
    build_trial(tmp_path, {"bm25": 1.0}, conversations=1, edit=lambda case: case.fail_judge())
    trial = open_trial(tmp_path)
    for text in (trial._repr_html_(), str(trial)):
        assert "VERIFICATION FAILED" in text and "rescore" in text and "Leaderboard" not in text


def test_a_rank_folder_shows_its_table():
    ranked("bm25", **files())
    assert "MRR" in open_trial("trial")._repr_html_() and "MRR" in str(open_trial("trial"))
