"""What to do and when: tasks, marks, checks and arrivals."""
