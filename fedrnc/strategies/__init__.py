"""The methods, their catalogue, and the interface that they are written against."""
