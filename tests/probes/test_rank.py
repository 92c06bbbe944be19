from pathlib import Path

import pytest

from memtrial import About, Memory, Usage, open_trial
from memtrial.core.errors import InputError, OperatorError
from memtrial.probes import patterns
from tests.probes.trials import FACTS, GOLD, failed, files, ranked
from tests.running import adapter, notebook
from tests.servers.memory import Fault

DUTY = {"query": "duty manager's extension", "answer": "5902", "stale": "a"}


def reworded(text):
    return "Noted that " + " ".join(reversed(text.rstrip(".").split()))


def test_the_bundled_corpus_is_a_real_test_for_bm25():
    summary = ranked("bm25", "oracle")
    bm25, oracle = summary.systems
    assert summary.verified and not summary.warnings
    assert summary.facts >= 125 and bm25.queries >= 120
    assert 0.3 < bm25.hit_at_1 < 0.85 and bm25.stale_queries == 24 and bm25.stale_first > 0.5
    assert (oracle.mrr, oracle.stale_first) == (1, 0)
    [pair] = summary.pairs
    assert pair.significant and pair.difference == pytest.approx(1 - bm25.mrr)
    assert len(pair.differing) == round(bm25.queries * (1 - bm25.hit_at_1))


def test_ranks_count_from_one_and_misses_stay_in_the_denominator(faulty):
    absent = {"query": "anchors", "answer": "zeppelin"}
    summary = ranked("rest", **files([*GOLD, DUTY, absent]), repeat=3)
    [rest] = summary.systems
    assert (rest.queries, rest.hit_at_1, rest.hit_at_3, rest.mrr) == (4, 0.5, 0.75, 0.625)
    assert (rest.stale_first, rest.spread["mrr"].by_repeat) == (1, [0.625] * 3)
    assert summary.verified and summary.warnings == [
        "No fact in the corpus matches the answer to q4."
    ]
    assert len(faulty.sent("/documents")) == len(FACTS) and not faulty.stores
    assert "NET" not in str([request.json for request in faulty.requests])


def test_typographic_spaces_and_quotes_match_plain_ones():
    facts = {"a": "Ana’s\xa0van is red.", "b": "Ben's van is blue."}
    gold = [{"query": "Ana", "answer": "ana's van"}, {"query": "Ben", "answer": "ben’s\xa0van"}]
    assert ranked("bm25", **files(gold, facts)).systems[0].mrr == 1


def test_a_hit_beyond_k_is_a_miss(faulty):
    assert ranked("rest", **files([DUTY]), k=1).systems[0].hit_at_k == 0


def test_a_hit_that_names_the_old_and_the_new_is_not_stale(faulty):
    gold = {"query": "chat", "answer": "mattermost", "stale_answer": "slack"}
    facts = {"new": "Chat moved from Slack to Mattermost."}
    assert ranked("rest", **files([gold], facts)).systems[0].stale_first == 0


@pytest.mark.parametrize("pattern", ["(unclosed", "((a{999}){999}){999}"])
def test_a_malformed_pattern_is_refused_with_its_line(pattern):
    with pytest.raises(InputError, match=r"gold.jsonl.*2.*the pattern"):
        ranked("bm25", **files([GOLD[0], {"query": "x", "answer": pattern}]))


def test_a_slow_pattern_is_an_error_row(monkeypatch):
    pattern = "(a|aa)+$"
    monkeypatch.setattr(patterns, "SECONDS", 0.05)
    facts = FACTS | {"e": "a" * 80 + "!"}
    summary = ranked("bm25", **files([GOLD[0], {"query": "x", "answer": pattern}], facts), repeat=2)
    [bm25] = summary.systems
    assert (bm25.queries, bm25.errors, bm25.hit_at_1) == (2, 1, 0.5)
    assert summary.verified and "q2 counts as a miss" in summary.warnings[0]


def test_failed_searches_count_as_misses_fail_a_gate_and_can_be_retried(faulty):
    faulty.fault = lambda r: Fault(500) if "sells" in str(r.json) else None
    summary = ranked("rest", **files())
    assert (summary.systems[0].errors, summary.systems[0].mrr) == (1, 0.5)
    assert failed(summary) == ["errors"]
    faulty.fault = lambda r: None
    assert failed(ranked("rest")) == ["errors"]
    assert ranked("rest", retry_failed=True).systems[0].mrr == 1


def test_a_failed_ingest_is_an_error_for_every_query(faulty):
    faulty.fail_at("/documents")
    summary = ranked("rest", **files())
    assert (summary.systems[0].errors, summary.systems[0].lost_writes) == (2, [])
    assert failed(summary) == ["errors"]


@pytest.mark.parametrize(("cites", "rewrite"), [(True, reworded), (False, str), (False, reworded)])
def test_a_lost_write_fails_a_gate_though_its_near_twin_is_there(faulty, cites, rewrite):
    faulty.cites, faulty.rewrite = cites, rewrite
    faulty.loses = lambda document: document["id"] == "b"
    summary = ranked("rest", **files([GOLD[1]]))
    assert (summary.systems[0].mrr, summary.systems[0].lost_writes) == (1, ["b"])
    assert failed(summary) == ["lost_writes"]


def test_every_write_is_checked_whatever_its_id(faulty):
    facts = {f"doc/{n}.txt": f"Locker {n} belongs to crew member number {n}." for n in range(60)}
    faulty.loses = lambda document: "Locker 57" in document["text"]
    summary = ranked("rest", **files([{"query": "locker 3", "doc_id": "doc/3.txt"}], facts))
    assert (summary.systems[0].mrr, summary.systems[0].lost_writes) == (1, ["doc/57.txt"])


@pytest.mark.parametrize(("rewrite", "lost"), [(str, ["a"]), (reworded, [])])
def test_only_a_store_that_rewrites_may_replace_a_stale_fact(faulty, rewrite, lost):
    faulty.rewrite, faulty.loses = rewrite, lambda document: document["id"] == "a"
    assert ranked("rest", **files([DUTY])).systems[0].lost_writes == lost


def test_a_late_write_is_waited_for_and_timed(faulty):
    faulty.late = {"d": 5}
    assert ranked("rest", **files(), wait=60).verified
    waits = {row.fact_id: row.seconds for row in open_trial("trial").writes}
    assert waits["d"] > waits["a"] == waits["c"]


def test_a_write_that_could_not_be_looked_for_is_not_called_lost(faulty):
    faulty.fault = lambda r: Fault(500) if r.path.endswith("/search") else None
    summary = ranked("rest", **files(), wait=60)
    assert (summary.systems[0].lost_writes, summary.systems[0].unchecked_writes) == ([], [*FACTS])
    assert failed(summary) == ["errors", "lost_writes"]


def test_a_stopped_trial_resumes_without_its_files_or_a_second_ingest(faulty):
    faulty.fault = lambda r: Fault(401) if "sells" in str(r.json) else None
    with pytest.raises(OperatorError):
        ranked("rest", **files())
    assert failed(open_trial("trial").summary()) == ["coverage"]
    faulty.fault = lambda r: None
    Path("corpus.jsonl").unlink()
    assert [each.mrr for each in ranked("bm25").systems] == [1, 1]
    assert len(faulty.sent("/documents")) == len(FACTS)
    faulty.requests.clear()
    assert ranked("rest").verified and not faulty.requests


def test_a_damaged_shard_fails_coverage_and_is_made_again():
    ranked("bm25", **files())
    for stage in ("rank", "visibility"):
        next(Path("trial", stage).iterdir()).write_bytes(b"cut")
        assert failed(open_trial("trial").summary()) == ["coverage"]
        assert ranked("bm25").verified


def test_a_folder_refuses_other_material():
    ranked("bm25", **files(), k=3)
    assert ranked("bm25", **files()).k == 3
    with pytest.raises(InputError, match="k: 3 in the folder, 5 now"):
        ranked("bm25", k=5)
    with pytest.raises(InputError, match=r"corpus: SHA-256 .* in the folder"):
        ranked("bm25", **files([DUTY]))


@pytest.mark.parametrize(
    ("tokens", "metered", "expected"),
    [
        (10**6, True, (4 * 10**6, pytest.approx(0.6), None)),
        (None, True, (None, None, "unknown")),
        (10**6, False, (None, None, "not metered")),
    ],
)
def test_tokens_that_were_not_counted_are_never_a_number(tokens, metered, expected):
    class Paid(notebook()):
        def add(self, session):
            self.store.meter.record(Usage("openai:gpt-4o-mini", tokens, 0))
            super().add(session)

        def about(self):
            return About(metered=metered)

    spent = ranked(adapter(Paid), **files()).spent
    assert (spent.input_tokens, spent.dollars, spent.note) == expected
    assert spent.calls == len(FACTS)


def test_a_wrong_search_address_leaves_no_write_unchecked_after_a_plain_resume(faulty):
    faulty.fault = lambda r: Fault(404) if r.path.endswith("/search") else None
    with pytest.raises(OperatorError, match="has not accepted any search"):
        ranked("rest", **files())
    faulty.fault = lambda r: None
    assert ranked("rest").verified


def test_a_system_that_returns_one_block_is_not_named_the_best():
    class Block(notebook()):
        def search(self, query):
            return [Memory(" ".join(FACTS.values()) * 2)]

    summary = ranked(adapter(Block), "window", **files([GOLD[0]]))
    assert summary.verdict.startswith("window puts") and not summary.pairs
    assert "is not compared" in summary.warnings[0]
