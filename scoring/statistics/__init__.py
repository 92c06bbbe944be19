"""Means, intervals and tests, clustered by conversation."""
