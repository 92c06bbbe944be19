"""Chat logs as products export them, read into one conversation for each user."""
