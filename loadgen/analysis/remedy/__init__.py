"""Which guards might cure a failing run, and whether the reruns show that they do."""
