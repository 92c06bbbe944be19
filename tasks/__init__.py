"""Prefect tasks: one stage each, with caching and retries."""
