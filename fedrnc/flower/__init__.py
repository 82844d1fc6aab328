"""All that uses Flower's private names. No other package may."""
