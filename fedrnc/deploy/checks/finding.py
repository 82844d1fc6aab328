"""What one check has found."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """One line. Unless it is `ok`, its text names the cause and the mend."""

    topic: str
    outcome: Literal["ok", "warning", "failed", "skipped"]
    text: str
