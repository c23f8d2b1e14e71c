"""What it means for a run that a recording answered its calls."""
