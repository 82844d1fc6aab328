"""A grid of runs from one file, and its tables and plots."""
