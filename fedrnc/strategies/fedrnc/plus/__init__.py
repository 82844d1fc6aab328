"""FedRNCPlus and its helpers."""

from fedrnc.strategies.fedrnc.plus.method import FedRNCPlus

__all__ = ["FedRNCPlus"]
