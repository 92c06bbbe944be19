"""The hybrid baseline: keywords and embeddings together, helped by each turn's surroundings."""

from .bm25 import BM25, BM25Context, Scores
from .dense import Dense


class Hybrid(Dense, BM25Context):
    def scores(self, text: str) -> Scores:
        keywords, meaning = BM25.scores(self, text), Dense.scores(self, text)
        return self.in_context(_standardised(keywords) + _standardised(meaning))


def _standardised(scores: Scores) -> Scores:
    """In standard deviations from the mean, so that two kinds of score can be added."""
    standardised: Scores = (scores - scores.mean()) / (scores.std() or 1)
    return standardised
