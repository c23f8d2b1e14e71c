"""The example tasks of a report: which they are, and each one's words and timeline."""
