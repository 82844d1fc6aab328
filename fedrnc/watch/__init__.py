"""`fedrnc run --watch`: fit again whenever a site has changed."""
