"""From what a search returned to the reader's context, and what is measured of it."""
