"""Tell whether a pause has ended a run, which can then go on from its checkpoint.

Flower fails a run whose ServerApp it has not heard from for a minute by the wall
clock, even if the whole machine was asleep.
"""

import json
import subprocess
import time
from collections.abc import Mapping
from datetime import datetime

from fedrnc.base.clock import clock
from fedrnc.launch.stream import Stream
from fedrnc.protocol.events import Note

HARMLESS = 10  # seconds of pause, which a busy machine can cause too
PROMPT = 5  # seconds in which a SuperLink that is awake reports a silent ServerApp
AFTERMATH = 60  # seconds after a pause in which a run's end is put down to it
UNHEARD = "No heartbeat received from the task"  # Flower's words
SILENT = "Flower lost touch with the server's process, which was paused or has died"
CARRYING_ON = Note(
    kind="warning",
    text="Flower ended the run after a pause, such as a computer's sleep; "
    "carrying on from the last checkpoint",
)


class Watch:
    """Watches for pauses during one submission to Flower."""

    def __init__(self) -> None:
        clock().now()
        self._began = time.monotonic()

    def paused_here(self) -> bool:
        """Whether this process has just been paused."""
        lately = max(self._began, time.monotonic() - AFTERMATH)
        return clock().pause_since(lately) > HARMLESS

    def paused_on(
        self, superlink: str, environment: Mapping[str, str], stream: Stream
    ) -> bool:
        """Whether a pause, here or at the server, has ended a deployed run.

        A server that may as well have died is entered as the stream's error.
        """
        here, followed = self.paused_here(), time.time() - stream.accepted
        run = _look_up(stream.run_id, superlink, environment) if stream.run_id else {}
        if run.get("status-details") != UNHEARD:
            return here and run.get("status") != "finished:stopped"
        stream.error = stream.error or f"{SILENT}; see {stream.log.name}"
        began, lost = (
            datetime.fromisoformat(run[key]) for key in ("pending-at", "finished-at")
        )
        return here or followed - (lost - began).total_seconds() > PROMPT


def _look_up(
    run_id: str, superlink: str, environment: Mapping[str, str]
) -> dict[str, str]:
    """What the SuperLink knows of a run, or nothing if it cannot be asked."""
    command = ["flwr", "ls", superlink, f"--run-id={run_id}", "--format=json"]
    done = subprocess.run(command, env=environment, capture_output=True)
    try:
        return dict(json.loads(done.stdout)["runs"][0])
    except (ValueError, LookupError):
        return {}
