"""Files, names, errors and processes: what knows nothing of learning."""
