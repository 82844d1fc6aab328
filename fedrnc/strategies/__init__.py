"""The engine, the interface that it offers to methods, and the methods."""
