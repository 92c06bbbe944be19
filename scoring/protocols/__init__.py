"""Protocols: which questions count, the prompts, and the grader for each category."""
