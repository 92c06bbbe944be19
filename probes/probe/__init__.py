"""`probe`: fabrication, retraction, leaks between stores, and data left after a drop."""
