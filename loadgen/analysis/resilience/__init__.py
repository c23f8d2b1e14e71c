"""What faults did: retry storms, recovery, failure modes and cascades."""
