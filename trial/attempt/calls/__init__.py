"""How an attempt's tasks avoid equal calls, send calls in batches, and say how far they are."""
