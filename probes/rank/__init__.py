"""`rank`: lost writes, and where the right fact ranks."""
