"""Start a run, and show its progress and warnings on the standard error."""

from pathlib import Path

from fedrnc.launch import run as launch
from fedrnc.launch.display import Display
from fedrnc.protocol.events import Event, Note, Progress, RoundEnded, Started
from fedrnc.results.result import Result
from fedrnc.runs.job import Job


class Monitor:
    """One run on display. `source` is its preset or its file of settings."""

    def __init__(self, job: Job, source: str | None, superlink: str | None) -> None:
        self.job, self.source, self.superlink = job, source, superlink
        self.display = Display()
        self.folder: Path | None = None  # once it holds a run

    def follow(self) -> Result:
        """Carry out the run, and return `result.json`."""
        with self.display:
            return launch.run(
                self.job,
                superlink=self.superlink,
                plugins=plugin_places(self.source),
                listener=self._listen,
            )

    def _listen(self, event: Event) -> None:
        display = self.display
        match event:
            case Started():
                self.folder = event.folder
                display.show("starting the sites")
            case RoundEnded(step=step, steps=steps):
                display.show(event.place, step, steps)
                tenth = 10 * step // steps > 10 * (step - 1) // steps
                if tenth and not display.is_live:
                    display.line(str(event))
            case Note(kind="warning"):
                display.warn(event.text)
            case Note(kind="notice"):
                display.line(event.text)
            case Note(kind="status"):
                display.show(event.text)
            case Progress():
                display.show(str(event))


def plugin_places(settings_file: str | Path | None) -> list[Path]:
    """Return where plug-ins may lie: beside the settings, or in this folder."""
    return [Path(settings_file or "").parent, Path()]
