"""`--from`: beginning a trial with all that still holds of earlier ones."""
