"""`fedrnc site --check`. It takes no lock, and changes nothing in the site's state."""
