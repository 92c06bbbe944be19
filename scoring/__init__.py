"""Metrics, judges, protocols, statistics, cost and gates."""
