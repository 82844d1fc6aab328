"""How a site's stored samples follow its own files."""
