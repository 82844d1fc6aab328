"""The server's half of a round. It runs phases, and knows no method."""
