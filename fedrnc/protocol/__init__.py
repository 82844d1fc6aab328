"""What the server and a site say to each other, and what a run tells its user."""
