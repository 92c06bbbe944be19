from pathlib import Path

from memtrial.report.latex import escape
from tests.trials import build_trial


def test_the_leaderboard_and_the_categories_are_booktabs_tables(offline):
    build_trial(Path("t"), {"a_b&c": 0.8, "window": 0.2}, conversations=2)
    text = offline("report", "t", "--latex").ok().out
    tables = text.split(r"\toprule")[1:]
    assert len(tables) == 2 and all(r"a\_b\&c &" in table for table in tables)
    assert r"95\% interval" in text and "directional: one run" in text
    for table in tables:
        rows = [line for line in table.splitlines() if line.endswith(r" \\")]
        assert len(rows) == 3 and len({row.count(" & ") for row in rows}) == 1


def test_a_name_stays_text():
    assert escape("[x]\\input{a}$^~%#--\n") == (
        r"{[}x{]}\textbackslash{}input\{a\}\$\textasciicircum{}\textasciitilde{}\%\#-{}-"
        r"\textbackslash{}n"
    )


def test_an_unverified_trial_gives_no_table(offline):
    build_trial(Path("t"), {"a": 1}, conversations=1, edit=lambda case: case.fail_judge())
    assert r"\begin" not in offline("report", "t", "--latex").ok(1).out
