"""From a request to an attempt that has begun."""
