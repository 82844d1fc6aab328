"""A federation across machines: its keys, and its long-running processes."""
