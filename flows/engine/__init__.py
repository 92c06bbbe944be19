"""What runs a flow's steps: lanes, the scheduler, task runners and secrets."""
