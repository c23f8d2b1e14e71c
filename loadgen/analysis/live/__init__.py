"""Figures for a run that is still going."""
