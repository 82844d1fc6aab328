"""FedRNC-sums: a head fitted from sums over sites, while they mend their labels.

method.py lists the exchanges, at_site.py and at_server.py have their two halves, and
the other files have the mathematics. discovery/ is the search for unnamed classes.
docs/reference/fedrnc.md explains the steps.
"""

from fedrnc.strategies.fedrnc.sums.method import FedRNCSums

__all__ = ["FedRNCSums"]
