"""One summary, rendered in several formats."""
