"""What `fedrnc run` and `fedrnc sweep` print, and how they exit."""

import os
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import printable
from fedrnc.launch.display import Display
from fedrnc.launch.monitor import Monitor, plugin_places
from fedrnc.protocol.events import Note, RoundEnded
from fedrnc.results.summary import closing_lines, percent
from fedrnc.runs.job import Job
from fedrnc.runs.plugins import look_for_plugins, plugin_folders
from fedrnc.strategies.catalogue import is_plugin
from fedrnc.sweep import tables
from fedrnc.sweep.figures import ACCURACY, Figures
from fedrnc.sweep.run import Settled, Sweep

INTERRUPTED = 130


def run(job: Job, source: str | None, superlink: str | None) -> None:
    """Print a run's progress and summary, or what went wrong and how to carry on."""
    monitor = Monitor(job, source, superlink)
    try:
        result = monitor.follow()
    except KeyboardInterrupt:
        advice = _how_to_resume(job, monitor.folder, superlink)
        print(f"Stopped.{advice}", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except UserError as error:
        advice = _how_to_resume(job, monitor.folder, superlink)
        raise UserError(printable(str(error)) + advice) from error
    folder = monitor.folder or job.out
    lines = closing_lines(result, folder)
    if result["config"]["data"]["sites"]:
        lines.append(f"What each site gained: fedrnc status {shlex.quote(str(folder))}")
    print(*map(printable, lines), sep="\n")


def _how_to_resume(job: Job, folder: Path | None, superlink: str | None) -> str:
    if folder is None:
        return ""
    command, start = ["fedrnc", "run", "--resume", "--out", str(folder)], ""
    if superlink:
        command += ["--superlink", superlink]
        # The stored settings are on the server, but a plug-in's code must go from here.
        if is_plugin(method := str(job.values.get("method"))):
            command += ["--set", f"method={method}"]
            places = os.pathsep.join(map(str, plugin_folders(method)))
            start = places and f"PYTHONPATH={shlex.quote(places)} "
    return f"\nTo continue: {start}{shlex.join(command)}"


def sweep(file: Path, pairs: Iterable[str], out: Path, at_once: int | None) -> None:
    """Print a line for each cell as it ends, and then the table of accuracies."""
    look_for_plugins(plugin_places(file))
    cells, display = Sweep(file, pairs, out), Display()

    def listen(event: Settled | RoundEnded | Note) -> None:
        count = f"{cells.ended}/{cells.total}"
        match event:
            case Settled(cell, ""):
                figure = Figures([cell]).figure(ACCURACY, cell.row, cell.column)
                display.line(f"[{count}] {cell}: {percent(figure.mean)}")
            case Settled(cell, failure):
                display.line(f"[{count}] {cell}: FAILED: {failure}")
            case RoundEnded():
                display.show(f"{count} cells; {event.place}", cells.ended, cells.total)
            case Note():
                display.warn(event.text)

    display.line(f"{cells.total} cells, {cells.ended} finished already")
    try:
        with display:
            figures = cells.run(listen, at_once)
    except KeyboardInterrupt:
        print("Stopped. The same command continues.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    if figures:
        print(tables.markdown(tables.table_of(figures, ACCURACY)))
        print(f"Tables and plots: {cells.out / cells.name}*")
    if cells.failed:
        raise UserError(
            f"{cells.failed} of {cells.total} cells failed, as said above; the same "
            "command tries them again"
        )
