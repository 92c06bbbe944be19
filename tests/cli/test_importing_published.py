"""Other harnesses' result files, as they are, and the published ones by name."""

import gzip
import json
from itertools import product
from pathlib import Path
from statistics import fmean

import pytest

from memtrial.core.errors import InputError
from memtrial.data.harness_results import FileToImport, read_results
from memtrial.data.imported import is_same_question, match_questions
from memtrial.data.published_answers import PUBLISHED
from memtrial.trial.commands.rescore import prepare_rescore
from tests.data.samples import BEAM_QUESTIONS, beam_folder, save
from tests.data.samples import read as read_dataset
from tests.running import rows

pytestmark = pytest.mark.slow

# Model-written. The second question is adversarial, and the last repeats the first.
QA = [("Where is Ann?", "Lyon", 4), ("Who is Bo's cat?", None, 5), ("When did she go?", "May", 2)]
QA.append(QA[0])
IDS = ["conv-26", "conv-30"]
ASKED = [(c, i, QA[i][0]) for c in (0, 1) for i in (0, 2, 3)]


def locomo():
    qa = [{"question": q, "answer": a, "category": category} for q, a, category in QA]
    records = [{"sample_id": id, "conversation": {}, "qa": qa} for id in IDS]
    Path("locomo.json").write_text(json.dumps(records))


def mem0(said, right, **more):
    def made(c, i):
        verdict = {"judgment": "CORRECT" if right(c, i) else "WRONG"}
        other = {"generated_answer": "ten", "judgment": "PASS"}
        return {"top_10": other, "top_200": verdict | {"generated_answer": said(c, i)}}

    listed = [{"question_id": f"conv{c}_q{i}", "question": q} | more for c, i, q in ASKED]
    answered = [
        row | {"cutoff_results": made(*at[:2])} for row, at in zip(listed, ASKED, strict=True)
    ]
    return {"metadata": {}, "metrics_by_cutoff": {}, "evaluations": listed + answered}


def by_conversation(key, row):
    return {f"{key}_{n}": [row(*each) for each in ASKED if each[0] == n] for n in (1, 0)}


def zep(said, right):
    return by_conversation(
        "locomo_experiment_user",
        lambda c, i, q: (
            {"question": q, "answer": said(c, i), "golden_answer": "x"} | {"grade": right(c, i)}
        ),
    )


def memorybear(said, right):
    return [
        {"question_id": f"{IDS[c]}_q{i + 1:03}", "question": q, "golden_answer": "x"}
        | {"hypothesis": said(c, i), "llm_judge": {"correct": right(c, i)}}
        for c, i, q in ASKED
    ]


def memos(said, right):
    return by_conversation(
        "locomo_exp_user",
        lambda c, i, q: (
            {"question": q, "answer": said(c, i), "golden_answer": "x"}
            | {"llm_judgments": {"judgment_1": right(c, i)}, "status": "success"}
        ),
    )


def evermemos(said, right):
    def row(c, i, q):
        passes = {f"judgment_{n}": right(c, i) for n in (1, 2, 3)}
        named = {"question_id": f"locomo_{c}_qa{i}", "question": q}
        return named | {"generated_answer": said(c, i), "llm_judgments": passes}

    return {"accuracy": 0.5, "detailed_results": by_conversation("locomo_exp_user", row)}


def amb(said, right, context="x"):
    results = [
        {"query_id": f"{IDS[c]}_q{i}", "query": q, "answer": said(c, i), "context": context}
        | {"correct": right(c, i)}
        for c, i, q in ASKED
    ]
    return {"dataset": "locomo", "results": results}


def memorybench(said, right):
    evaluations = [
        {"questionId": f"{IDS[c]}-q{i}", "question": q, "score": int(right(c, i))}
        | {"hypothesis": said(c, i), "groundTruth": "x", "searchResults": [{"question": "?"}]}
        for c, i, q in reversed(ASKED)
    ]
    return {"summary": {"totalQuestions": 6}, "evaluations": evaluations}


def memorybench_checkpoint(said, right):
    def asked(c, i, q, answer, verdict):
        phases = {"search": {"results": []}, "answer": answer, "evaluate": verdict}
        return {"questionId": f"{IDS[c]}-q{i}", "question": q, "phases": phases}

    done = [asked(c, i, q, {"hypothesis": said(c, i)}, {"score": right(c, i)}) for c, i, q in ASKED]
    pending = asked(0, 1, QA[1][0], {"status": "pending"}, {"status": "pending"})
    return {"runId": "r", "questions": {each["questionId"]: each for each in [*done, pending]}}


def locomos_own(said, right, models=("gpt-4-turbo",)):
    def asked(c, i):
        row = {"question": QA[i][0], "answer": QA[i][1], "evidence": [], "category": QA[i][2]}
        for model in models:
            row |= {f"{model}_prediction": said(c, i) if model == models[0] else "other"}
            row |= {f"{model}_prediction_context": ["D1:1"], f"{model}_f1": float(right(c, i))}
        return row

    return [{"sample_id": IDS[c], "qa": [asked(c, i) for i in range(4)]} for c in (1, 0)]


def written(harness, **more):
    return json.dumps(harness(lambda c, i: f"{IDS[c]}:{i}", lambda c, i: i > c * 2, **more))


def read(name):
    return read_results(FileToImport(Path(name), "theirs"), keep_scores=True)[1]


@pytest.fixture
def bring(offline):
    def run(text, *more):
        locomo()
        Path("results.json").write_text(text)
        chosen = ("--dataset", "locomo.json", "--category", "non_adversarial", "--keep-scores")
        return offline("import", "results.json", "-s", "theirs", "-o", "t", *chosen, *more)

    return run


HARNESSES = [mem0, zep, memorybear, memos, evermemos, amb]
HARNESSES += [memorybench, memorybench_checkpoint, locomos_own]


def matched(text):
    """By question id, the rows of a file of answers to the answerable questions."""
    locomo()
    asked = {each.id: each.questions for each in read_dataset("locomo.json", need_history=False)}
    selected = [f"{IDS[c]}:{i}" for c, i, _ in ASKED]
    found = match_questions(read(save("results.json", text)), asked, selected)
    return {id: found[1, id] for id in selected if (1, id) in found}


@pytest.mark.parametrize("harness", HARNESSES)
def test_each_answer_and_verdict_finds_its_own_question(harness, caplog):
    found = matched(written(harness))
    assert [row.texts for row in found.values()] == [(id,) for id in found]
    assert [row.score for row in found.values()] == [0, 1, 1, 0, 0, 1]
    assert "ignored" not in caplog.text


def test_a_row_with_another_question_is_refused_with_its_place(bring):
    result = bring(written(mem0).replace("When did she go?", "When did he go?")).ok(2)
    assert "results.json, line 1" in result.err and "When did he go?" in result.err
    assert not Path("t").exists()


def test_a_file_that_is_cut_within_a_context_is_refused(bring):
    assert "Is it truncated?" in bring(written(amb, context="x" * 2**18)[:-50]).ok(2).err


def test_of_several_models_in_locomos_file_the_system_names_one():
    with pytest.raises(InputError, match='"a", "b_dialog_top_5"'):
        matched(written(locomos_own, models=("a", "b_dialog_top_5")))
    found = matched(written(locomos_own, models=("a", "Theirs")))
    assert {row.texts for row in found.values()} == {("other",)}


def test_an_index_tells_which_of_two_equal_questions_a_sample_has():
    assert list(matched(json.loads(written(memorybench))["evaluations"][:1])) == ["conv-30:3"]


def beam_results(method, conversation):
    """The answers and the verdicts, as BEAM's own harness saves them. One answer has failed."""
    answers = {
        name: [each[0] | {"llm_response": conversation}] for name, each in BEAM_QUESTIONS.items()
    }
    answers["abstention"][0]["llm_response"] = "Error in abstention question type and What is"
    verdicts = {name: [{"llm_judge_score": 0.5, "tau_norm": 0.25}] for name in answers}
    save(f"results/{conversation}/{method}.json", answers)
    save(f"results/{conversation}/evaluation-{method}.json", verdicts)


@pytest.mark.parametrize("source", ["results", "results/2/evaluation-rag.json"])
def test_beams_own_results_are_read_by_size_or_conversation_with_their_verdicts(offline, source):
    for method, conversation in product(("rag", "light"), "12"):
        beam_results(method, conversation)
    words = ("--dataset", beam_folder((1, 2)), "-s", "rag", "-o", "t", "--keep-scores")
    offline("import", source, *words).ok(0 if source == "results" else 1)
    assert [(r["prediction"], r["score"], r["error_type"]) for r in rows(conversation_id="2")] == [
        (None, 0, "system_error"),
        ("2", 0.25, None),
        ("2", 0.5, None),
    ]


def test_a_file_too_large_for_a_record_is_read_without_its_contexts(monkeypatch):
    monkeypatch.setattr("memtrial.data.io.jsonfile.MAX_RECORD_CHARACTERS", 2**20)
    Path("large.json").write_text(written(amb, context="x" * 2**18))
    assert len(read("large.json")) == len(ASKED)


def test_several_verdicts_are_averaged():
    Path("r.json").write_text(
        written(evermemos).replace('"judgment_1": true', '"judgment_1": false')
    )
    scores = {row.score for row in read("r.json")}
    assert scores == {0, 2 / 3}


def test_of_several_sizes_the_largest_is_taken_unless_another_is_named(bring):
    assert "It has: 10, 200." in bring(written(mem0), "--top-k", 50).ok(2).err
    bring(written(mem0), "--top-k", 10).ok()
    assert {row["prediction"] for row in rows()} == {"ten"}


def test_a_stated_figure_stands_beside_the_score_with_its_source_also_after_a_replay(bring):
    out = bring(written(amb), "--claimed", 0.925, "--claimed-by", "<b>their blog</b>").ok().out
    assert "<b>their blog</b> states 0.925." in out
    assert "| theirs | 0.500 | 0.925 | 0.000 | 1.0 |" in Path("t/report.md").read_text("utf-8")
    assert "<b>their" not in Path("t/report.html").read_text("utf-8")
    with prepare_rescore(Path("t"), {"protocol": "locomo"}, Path("new")) as attempt:
        assert attempt.metadata.claims["theirs"].score == 0.925


def test_a_users_own_rows_may_wrap_their_question_and_a_bare_one_outweighs_its_id():
    def own(wording, shift=0):
        rows = ({"question_id": f"{IDS[c]}:{i + shift}", "question": q} for c, i, q in ASKED)
        made = {"hypothesis": "x", "score": 1}
        return [row | made | {"question": wording.format(row["question"])} for row in rows]

    assert len(matched(own("Briefly: {}"))) == len(matched(own("{}", shift=1))) == len(ASKED)
    with pytest.raises(InputError, match="no question"):
        matched(own("Who else?"))


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ("what buisiness did  Ann open in 2021", True),
        *[(f"What business did {words}?", False) for words in ("Anna open in 2021", "Ann open")],
        ("What businesses did Ann open in 2021?", False),
        ("What business did Ann open in 2022?", False),
    ],
)
def test_only_a_slip_in_spelling_is_the_same_question(other, same):
    assert is_same_question("What business did Ann open in 2021?", other) == same


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Name either a FILE"),
        (("a.json", "--published", "zep-locomo"), "Name either a FILE"),
        (("a.json",), "with --system"),
        (("a.json", "--claimed", "0.9"), "go together"),
        (("a.json", "--claimed", "92.5", "--claimed-by", "them"), "write 92.5% as 0.925"),
        (("--published", "zep-lokomo"), 'Did you mean "zep-locomo"?'),
        (("--published", "zep-locomo", "--published", "mem0-beam-1m"), "two datasets"),
    ],
)
def test_a_slip_on_the_command_line_says_what_to_do(offline, arguments, message):
    assert message in offline("import", *arguments).ok(2).err


def test_the_published_answers_are_listed(offline):
    listed = [line.split()[0] for line in offline("list", "published").ok().out.splitlines()]
    assert listed == list(PUBLISHED)


@pytest.fixture
def downloaded(public_data, monkeypatch, tmp_path):
    """Puts a saved file where its download would be, so that its pin is checked."""
    monkeypatch.setenv("MEMTRIAL_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("MEMTRIAL_MIRROR_URL", "http://127.0.0.1:1")
    Path("locomo10.json").symlink_to(public_data / "locomo10.json")
    Path("locomo-audit-errors.json").symlink_to(public_data / "locomo-audit/errors.json")

    def arguments(*names):
        for name in names:
            filename = PUBLISHED[name].file
            saved = next(public_data.glob(f"*/{filename}.gz"))
            Path(filename).write_bytes(gzip.decompress(saved.read_bytes()))
        return ["import", "-o", "t", *(word for name in names for word in ("--published", name))]

    return arguments


# Accepted answers, the interval and F1, from LoCoMo's scorer and statsmodels.
LOCOMO = {
    "full-context-locomo": ((1426 + 1424 + 1429) / 3, 0.906768, 0.945613, 0.202625),
    "mem0-locomo": (1410, 0.889388, 0.941781, 0.459646),
    "statewave-locomo": (1393, 0.887619, 0.921471, 0.324716),
    "zep-locomo": (1157, 0.715884, 0.786714, 0.186624),
}


def test_one_keyless_command_gives_the_cross_vendor_table(offline, downloaded):
    report = offline(*downloaded(*LOCOMO), "--json").ok().json
    for entry in report["leaderboard"]:
        own = rows(system=entry["system"])
        found = (
            entry["mean"] * 1540,
            entry["ci_low"],
            entry["ci_high"],
            fmean(r["f1"] for r in own),
        )
        assert found == pytest.approx(LOCOMO[entry["system"]], abs=1e-6)
    assert [entry["rank"] for entry in report["leaderboard"]] == [1, 1, 1, 4]
    errata = offline("report", "t", "--without-errata", "--json").ok().json["leaderboard"]
    for line, entry in zip(report["imported"], errata, strict=True):
        words = fmean(len(row["prediction"].split()) for row in rows(system=line["system"]))
        assert (line["words"], line["without_errata"]) == pytest.approx(
            (words, entry["mean"]), 1e-3
        )
    said = Path("t/report.md").read_text(encoding="utf-8")
    assert "| mem0-locomo | 0.916 | 0.925 |" in said and "Judges differ too" in said


def test_mem0s_beam_figures_are_reproduced(offline, downloaded, public_data):
    dataset = public_data / "beam/1M"
    report = offline(*downloaded("mem0-beam-1m"), "--dataset", dataset, "--json").ok()
    assert report.json["leaderboard"][0]["mean"] == pytest.approx(0.6408656, abs=1e-7)


def test_answers_to_another_size_of_beam_are_refused(offline, downloaded, public_data):
    result = offline(*downloaded("mem0-beam-10m"), "--dataset", public_data / "beam/1M").ok(2)
    assert "the dataset has no question" in result.err


@pytest.mark.parametrize(
    ("name", "accepted", "answered"),
    [
        ("mem0_longmemeval_results", 467, 500),
        ("mem0_oss_longmemeval_gpt5", 455, 500),
        ("statewave_longmemeval_statewave", 29, 30),
    ],
)
def test_each_saved_longmemeval_file_gives_its_count(public_data, name, accepted, answered):
    questions = read_dataset(public_data / "answers/longmemeval-mem0.jsonl", need_history=False)
    rows = read(public_data / f"published/{name}.json.gz")
    found = match_questions(rows, {each.id: each.questions for each in questions}, ()).values()
    assert (sum(row.score for row in found), len(found)) == (accepted, answered)
    assert sum(all(row.texts) for row in found) >= 0.99 * answered
