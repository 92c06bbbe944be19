"""What the tasks of an attempt share at run time."""
