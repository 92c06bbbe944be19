"""A trial's stores: their records, and opening, searching and dropping them."""
