"""A run's state, and the rules for starting, resuming and changing it."""
