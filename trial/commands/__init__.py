"""The work of each command that is not a flow of its own."""
