"""Secure sums, after Bonawitz et al. (2017): the protocol and both of its ends."""
