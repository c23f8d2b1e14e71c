"""loadgen's own cost and accuracy, measured beside its peers."""
