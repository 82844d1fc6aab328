"""Wrong clocks, without touching the machine's."""

from contextlib import contextmanager
from datetime import datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch

from fedrnc.pki import certificates

SHIFTED = """
import datetime, pathlib, types
from flwr.supercore import date

def now(tz):
    seconds = float(pathlib.Path(__file__).with_name("seconds").read_text() or 0)
    return datetime.datetime.now(tz) + datetime.timedelta(seconds=seconds)

clock = types.SimpleNamespace(now=now)
date.datetime = types.SimpleNamespace(datetime=clock, UTC=datetime.UTC)
"""


@contextmanager
def issued_days_ago(days):
    clock = SimpleNamespace(now=lambda zone: datetime.now(zone) - timedelta(days))
    with patch.object(certificates, "datetime", clock):
        yield


def flower_clock(folder):
    """A folder for PYTHONPATH. Its file `seconds` says how far ahead Flower then is."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(SHIFTED)
    (folder / "seconds").write_text("0")
    return folder
