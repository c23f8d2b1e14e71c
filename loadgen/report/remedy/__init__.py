"""The part of a report that only `loadgen remedy` has."""
