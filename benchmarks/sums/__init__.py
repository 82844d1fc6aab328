"""The table of `fedrnc-sums`. See __main__.py."""
