"""The site's half of a round: who it is, and one step of a method."""
