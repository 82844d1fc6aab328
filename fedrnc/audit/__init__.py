"""What has left a site and what it stores, for a data-protection officer."""
