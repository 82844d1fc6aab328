"""Find classes that nobody has named, by clustering from sums, before each fit.

The classes' means stay where they are, and free clusters compete with them for images.
A cluster that a person has begun to name carries that name to all other sites.
"""
