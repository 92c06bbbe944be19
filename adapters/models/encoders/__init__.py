"""Models that turn text into vectors or scores, for searching."""
