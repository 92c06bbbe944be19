"""Keeping to what a provider lets an account send."""
