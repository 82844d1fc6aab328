"""What a site tells the server of its changes between runs."""

from typing import Literal

from pydantic import BaseModel, Field


class Changes(BaseModel, frozen=True):
    """Whether a site's files or decisions differ from what a run last read there.

    It says nothing of what has changed, or how much.
    """

    state: Literal["none", "waiting", "copying", "untold"] = "untold"
    mark: str = Field(default="", max_length=32)  # random, and new after each change
