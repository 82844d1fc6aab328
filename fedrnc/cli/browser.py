"""Open a served page in the user's browser."""

import os
import sys
import webbrowser
from pathlib import Path

from fedrnc.storage import write_atomically


def open_privately(address: str, file: Path) -> None:
    """Open an address by way of this file, and hide it from other users.

    They can read a browser's command line, and the address holds a token.
    """
    page = f'<meta http-equiv="refresh" content="0; url={address}">'
    write_atomically(file, page.encode(), private=True)
    if (
        sys.platform == "darwin"
        or os.environ.get("DISPLAY")
        or os.environ.get("WAYLAND_DISPLAY")
    ):
        webbrowser.open(file.as_uri())
