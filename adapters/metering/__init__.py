"""The inside of the meter: its loopback server, its routes, and what it has seen of a store."""
