"""The server's half of a run: Flower's Strategy, and its rounds."""
