"""Preset specs and what serves them."""
