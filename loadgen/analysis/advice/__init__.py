"""What to do next: rules that turn a run's figures into a few concrete steps."""
