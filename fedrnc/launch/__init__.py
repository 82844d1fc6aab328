"""Starting a run: its job, and the Flower that carries it out."""
