"""Figures to terminal, HTML, Markdown, JUnit and CSV."""
