"""The outside world: memory systems, models and the token meter."""
