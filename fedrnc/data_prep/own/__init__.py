"""A site's own folder of images."""
