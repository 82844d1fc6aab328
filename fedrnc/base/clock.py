"""Notice when this process has been paused, as by a laptop's sleep or by SIGSTOP."""

from functools import cache
from threading import Lock, Thread
from time import monotonic, sleep, time

GAP = 5  # seconds without a tick that count as a pause
LONG = 30  # a pause after which Flower may take a node, or the server, for dead
RECOVERY = 25  # within which every node that is alive tells Flower so again


class Clock:
    """Counts the seconds in which the process runs. It must be read every second."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._seconds = self._pause = 0.0
        self._woke = self._steady = self._tick = monotonic()
        self._wall = time()

    def now(self) -> float:
        """Return the seconds counted so far.

        The count stands still during a pause, and during the recovery from a long one.
        """
        with self._lock:
            tick, wall = monotonic(), time()
            # The monotonic clock misses a sleep, and Flower goes by the other one.
            gap = max(tick - self._tick, wall - self._wall)
            if gap > GAP:
                self._pause, self._woke = gap, tick
                self._steady = tick + RECOVERY if gap > LONG else self._steady
            elif tick >= self._steady:
                self._seconds += tick - self._tick
            self._tick, self._wall = tick, wall
            return self._seconds

    def recover(self) -> None:
        """Wait after a long pause, or Flower would blame the sites for silence."""
        self.now()
        while (left := self._steady - monotonic()) > 0:
            sleep(min(left, 1))
            self.now()

    def pause_since(self, moment: float) -> float:
        """The last pause's length, or 0 if it ended before this monotonic time."""
        self.now()
        return self._pause if self._woke > moment else 0


@cache
def clock() -> Clock:
    """The process's clock, which a thread keeps ticking from its first use."""
    ours = Clock()

    def tick() -> None:
        while True:
            ours.now()
            sleep(1)

    Thread(target=tick, daemon=True).start()
    return ours
