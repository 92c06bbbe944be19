"""Reading a user's files: JSON, tables, dates and pinned downloads."""
