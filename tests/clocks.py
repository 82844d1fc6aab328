"""Wrong clocks, without touching the machine's."""

import os
from contextlib import contextmanager
from datetime import datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch

from fedrnc.pki import certificates
from fedrnc.storage import write_atomically

SITECUSTOMIZE = """
import datetime, pathlib, sys, time, types
from fedrnc.base import clock

def ahead():
    return float(pathlib.Path(__file__).with_name("ahead").read_text())

def now(tz):
    return datetime.datetime.now(tz) + datetime.timedelta(seconds=ahead())

def is_in(*programs):
    return any(word.endswith(programs) for word in sys.orig_argv[:4])

clock.time, clock.RECOVERY = lambda: time.time() + ahead(), {recovery}
if is_in("guarded_link", "flwr-serverapp", "flwr-simulation", "flower-superexec",
         "site", "flower.supernode", "flower.worker", "launch.engine"):
    from flwr.supercore import date, heartbeat

    shifted = types.SimpleNamespace(now=now)
    date.datetime = types.SimpleNamespace(datetime=shifted, UTC=datetime.UTC)
    heartbeat.HEARTBEAT_DEFAULT_INTERVAL = 6  # a beat a second
if is_in("guarded_link"):
    from flwr.supercore.corestate import in_memory_corestate, sql_corestate

    in_memory_corestate.HEARTBEAT_PATIENCE = sql_corestate.HEARTBEAT_PATIENCE = 6
"""
# Seconds of sleep. Flower gives up a node after 60, and a ServerApp here after 180.
LOSES_A_NODE, LOSES_THE_RUN = 65, 200


class WallClock:
    """The time of day for FedRNC and Flower, in programs that have `environment`.

    To them a jump is a computer's sleep, and so a test need not wait for one.
    """

    def __init__(self, folder, recovery=1):
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(
            SITECUSTOMIZE.format(recovery=recovery)
        )
        paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
        self.environment = {"PYTHONPATH": os.pathsep.join(paths)}
        self.folder, self.ahead = folder, 0
        self.jump(0)

    def jump(self, seconds):
        self.ahead += seconds
        write_atomically(self.folder / "ahead", str(self.ahead).encode())

    def customize(self, code):
        """Have each of those programs run this code at its start."""
        with (self.folder / "sitecustomize.py").open("a") as file:
            file.write(code)


@contextmanager
def issued_days_ago(days):
    clock = SimpleNamespace(now=lambda zone: datetime.now(zone) - timedelta(days))
    with patch.object(certificates, "datetime", clock):
        yield
