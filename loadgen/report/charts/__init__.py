"""The charts of the HTML pages. Each returns None where it has nothing to show."""
