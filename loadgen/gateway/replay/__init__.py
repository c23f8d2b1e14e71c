"""The gateway's part in `loadgen record` and `replay:`. The matching is in `cassettes`."""
