"""Hindsight, and the log that tells what its models used."""
