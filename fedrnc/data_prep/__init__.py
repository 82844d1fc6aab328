"""Data sources, task streams, noise, and the shards that sites read."""
