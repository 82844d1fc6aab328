"""The FedRNC paper's method, and our two successors."""
