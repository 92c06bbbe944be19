"""Charts as plain data, which the templates draw for the pages and the pictures."""
