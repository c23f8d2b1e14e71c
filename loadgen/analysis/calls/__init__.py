"""Groups attempts into calls, and holds each task's calls against its expectations."""
