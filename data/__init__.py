"""Dataset loaders, pinned downloads and the bundled data."""
