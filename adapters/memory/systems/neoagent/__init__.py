"""A self-hosted NeoAgent server."""
