"""Adaptation on real images, beside the frozen fit and other ways to tune."""
