"""A run's numbered models and their cards, as the server and each site keep them."""
