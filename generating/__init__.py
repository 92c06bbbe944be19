"""All of `generate`: writing questions about chat logs, checking them, and saving the dataset."""
