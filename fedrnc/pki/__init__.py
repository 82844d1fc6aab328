"""A federation's keys and certificates."""
