"""Tables as plain text cells, which every format shares."""
