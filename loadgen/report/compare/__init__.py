"""The reports of `loadgen compare`."""
