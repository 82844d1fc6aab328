"""A data set dealt out to simulated sites, with noise."""
