"""From image files and label tables to arrays."""
