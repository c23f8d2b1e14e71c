"""Groups attempts into calls, and compares each task's calls with its expectations."""
