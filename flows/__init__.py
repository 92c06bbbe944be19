"""The Prefect flows. Each has a file of its name, since servers store that as its entrypoint."""
