"""What a site's operator allows, and the accounts of what has left."""
