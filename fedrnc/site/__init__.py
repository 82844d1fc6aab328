"""A site: what it stores, reads, allows and computes."""
