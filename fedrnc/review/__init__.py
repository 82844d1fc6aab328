"""Suspect labels for a person at the site, and that person's decisions."""
