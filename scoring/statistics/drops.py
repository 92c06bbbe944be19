"""The test behind a regression gate, which must work on few conversations too."""

import numpy as np

from .estimates import Clusters, Values, estimate, sign_flip_p

# Five conversations all move the same way 1 time in 16 by chance, which is more than ALPHA. Below
# six, a clustered t test rests on its assumptions alone and can miss a fall to zero.
FEWEST_CONVERSATIONS = 6


def has_few_conversations(differences: Values, clusters: Clusters) -> bool:
    return len(np.unique(clusters[~np.isnan(differences)])) < FEWEST_CONVERSATIONS


def gate_p(differences: Values, clusters: Clusters) -> float:
    """Two-sided: clustered by conversation, or with few of them a test over the questions."""
    found = estimate(differences, clusters)
    if found is None or found.p is None or has_few_conversations(differences, clusters):
        return sign_flip_p(differences[~np.isnan(differences)])
    return found.p
