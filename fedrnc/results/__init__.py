"""Scoring the model, and the files that a run leaves."""
