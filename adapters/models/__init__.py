"""Reader and judge models."""
