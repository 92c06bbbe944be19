"""Prefect flows: the shape of the DAG and nothing else."""
