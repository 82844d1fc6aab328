"""A federation that is left alone while its files change and its processes die."""
