"""SPR and its helpers."""

from fedrnc.strategies.continual.spr.method import SPR

__all__ = ["SPR"]
