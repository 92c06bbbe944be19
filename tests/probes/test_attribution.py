import numpy as np
import pytest
from scipy.stats import permutation_test

from memtrial.probes.fact_files import read_corpus
from memtrial.probes.fact_records import Fact
from memtrial.probes.fact_watch import Attribution
from memtrial.scoring.estimates import sign_flip_p


def sources(memory, *texts):
    facts = [Fact(id=str(n), text=text) for n, text in enumerate(texts)]
    return sorted(map(int, Attribution(facts).sources(memory)))


def test_no_bundled_fact_stands_in_for_another_however_it_is_worded():
    facts = read_corpus().facts
    attribution = Attribution(facts)
    for fact in facts:
        turned = " ".join(reversed(fact.text.rstrip(".").split()))
        for memory in (fact.text, f"User: {fact.text}", f"The user mentioned that {turned}"):
            assert attribution.sources(memory) == {fact.id}


def test_a_fact_within_a_longer_one_is_not_recalled_with_it():
    facts = ("Billing uses port 80", "Billing uses port 8080", "Billing uses port 80 on Sundays")
    assert sources("[2025] Billing uses port 8080", *facts) == [1]
    assert sources("[2025] Billing uses port 80 on Sundays", *facts) == [2]


def test_a_memory_that_merges_facts_recalls_each():
    facts = ("Ana drives a red van.", "Ben keeps bees in Orsa.", "Ana drives a blue van.")
    assert sources("Ben is keeping bees on Orsa and Ana's van is red; she drives it", *facts) == [
        0,
        1,
    ]


def test_a_memory_without_the_word_that_tells_twins_apart_recalls_neither():
    facts = ("The boat is in bay 4 today.", "The boat is in bay 5 today.")
    assert sources("Today the boat is in some bay", *facts) == []


def test_a_long_twin_that_was_shortened_does_not_pass_for_a_short_fact():
    long = "Until the spring refit, relief crews and agency cooks found gate code 4417 on a card."
    assert sources("Gate code: 4417", "The gate code is 5902.", long) == []


def test_facts_that_read_the_same_are_recalled_together():
    assert sources(
        "東京に住んでいる", "東京に住んでいる", "東京に住んでいる", "大阪に住んでいる"
    ) == [0, 1]


@pytest.mark.parametrize("count", [2, 9, 17])
def test_the_paired_test_agrees_with_scipy(count):
    gaps = np.random.default_rng(count).choice([1, 0.5, 1 / 3, -0.5, -1 / 6], count)
    exact = permutation_test((gaps,), np.mean, permutation_type="samples", n_resamples=np.inf)
    assert sign_flip_p(np.append(gaps, [0, 0])) == pytest.approx(exact.pvalue, abs=0.005)


def test_no_difference_and_three_queries_prove_nothing():
    assert (sign_flip_p(np.zeros(5)), sign_flip_p(np.ones(3))) == (1, 0.25)
