"""What follows from the scores: comparisons, a settled ranking, a panel's say, and a choice."""
