"""Turns what was seen of an attempt into its record, for the targets and the gateway alike."""
