"""What a run is: its settings, how they are read, and its network's architecture."""
