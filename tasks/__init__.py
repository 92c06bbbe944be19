"""The work of each stage. Only `as_prefect` knows of Prefect."""
