"""Results that vendors have published: the formats of their harnesses, and pinned files."""
