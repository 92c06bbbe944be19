"""A trial without Prefect: its folder, its stages, plan, check and import."""
