"""What a site keeps on its own disk, and how a method sees it."""
