"""FedCorr and its helpers."""

from fedrnc.strategies.one_task.fedcorr.method import FedCorr

__all__ = ["FedCorr"]
