"""The summary and the rows in each format but the page and the picture."""
