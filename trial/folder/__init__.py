"""The results folder's format on disk."""
