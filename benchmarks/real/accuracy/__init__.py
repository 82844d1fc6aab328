"""Hold the accuracy that a run reports to the truth on new images."""
