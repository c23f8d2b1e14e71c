"""What the gateway's guards did in a run, and what that means for its verdict."""
