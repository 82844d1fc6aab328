"""Secure sums and differential privacy, apart from any message or file."""
