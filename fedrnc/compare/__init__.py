"""`fedrnc compare`: a trial run for each candidate, and their ranking."""
