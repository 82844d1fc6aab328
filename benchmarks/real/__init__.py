"""The benchmark of real images. See __main__.py."""
