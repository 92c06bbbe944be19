"""Natural language as memtrial handles it: contexts and their tokens, words, and reasoning."""
