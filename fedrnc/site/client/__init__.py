"""The site's half of a round, which the ClientApp calls."""
