"""The Prefect flows, a file each. Each states its own DAG."""
