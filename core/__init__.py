"""Records, spec, settings and errors."""
