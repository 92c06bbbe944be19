"""The built-in systems, a file or a folder each."""
