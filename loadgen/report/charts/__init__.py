"""The charts of the HTML pages. Each gives None where it has nothing to show."""
