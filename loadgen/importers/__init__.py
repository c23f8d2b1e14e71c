"""Other tools' traces and benchmarks, turned into profiles."""
