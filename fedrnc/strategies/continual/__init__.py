"""Learners for a sequence of tasks, one file each."""
