"""memtrial's own format, for the user's conversations and the demo."""
