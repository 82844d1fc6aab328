"""The Flower Strategy, and the methods that it runs: one file each."""
