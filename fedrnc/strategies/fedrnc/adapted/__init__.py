"""FedRNC-adapted: the fit from sums, and then an adapter that learns its mended labels.

method.py lists the exchanges. lesson.py knows which images taught the adapter,
tuning.py trains it, and refit.py fits a head on it and tests that. docs/adapting.md
explains the steps.
"""

from fedrnc.strategies.fedrnc.adapted.method import FedRNCAdapted

__all__ = ["FedRNCAdapted"]
