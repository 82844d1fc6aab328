"""Differential privacy: Gaussian noise, and its cost."""
