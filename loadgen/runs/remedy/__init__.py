"""`loadgen remedy`: runs a profile, and then reruns what failed under guards."""
