"""Methods for one task with fixed classes and noisy sites, one file each."""
