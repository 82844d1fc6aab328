"""Federated class-incremental learning from noisy labels, on Flower."""

__version__ = "0.1.0"
