import numpy as np
import pytest

from memtrial.scoring.estimates import ALPHA, paired


@pytest.mark.parametrize(("conversations", "each"), [(1, 8), (2, 10), (5, 6)])
def test_identical_systems_alarm_at_most_one_time_in_twenty(conversations, each):
    """Conversations and questions differ in difficulty, and each store is a little lucky or not."""
    random, trials, alarms = np.random.default_rng(0), 300, 0
    clusters = np.repeat(np.arange(conversations), each)
    for _ in range(trials):
        chance = random.normal(0.6, 0.1, conversations)[clusters]
        chance += random.normal(0, 0.3, len(clusters))
        luck = random.normal(0, 0.05, (2, conversations))[:, clusters]
        a, b = (random.random(luck.shape) < chance + luck).astype(float)
        alarms += b.sum() < a.sum() and paired(b - a, clusters).p < ALPHA
    assert alarms / trials <= 0.05
