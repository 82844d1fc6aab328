"""The `fedrnc` command."""
