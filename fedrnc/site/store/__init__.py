"""What a site stores between two messages."""
