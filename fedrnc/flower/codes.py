"""The codes of a `flwr.app.Error`, which Flower does not export."""

from flwr.common.constant import ErrorCode

__all__ = ["ErrorCode"]
