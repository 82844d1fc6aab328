"""Prepare a sweep's cells, hand them to Flower together, and write its tables."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from fedrnc.base.errors import UserError, describe
from fedrnc.launch import flower
from fedrnc.launch.resources import runs_at_once
from fedrnc.launch.stream import CARRYING_ON, Stream
from fedrnc.protocol.events import CellEnded, Event, Note, RoundEnded
from fedrnc.results.result import RESULT
from fedrnc.runs.checkpoint import CHECKPOINT
from fedrnc.runs.job import Jobs, exclusive
from fedrnc.storage import write_atomically
from fedrnc.sweep import tables
from fedrnc.sweep.figures import Figures
from fedrnc.sweep.plan import Cell, read_cells
from fedrnc.sweep.splits import Splits


@dataclass(frozen=True)
class Settled:
    """A cell has ended: well, unless there is a `failure`."""

    cell: Cell
    failure: str


Listener = Callable[[Settled | RoundEnded | Note], None]


class Sweep:
    """The cells of a sweep file. Those that have a result in `out` are not rerun."""

    def __init__(self, file: Path, pairs: Iterable[str], out: Path) -> None:
        self.out = out = out.expanduser().resolve()
        self.name, self.cells = file.stem, read_cells(file, pairs, out)
        if out.is_file() or (any(out.glob("[!.]*")) and not (out / "cells").is_dir()):
            raise UserError(
                f"--out: {out} is neither empty nor a sweep's; choose another"
            )
        distinct = {cell.job.out: cell for cell in self.cells}
        self.waiting = [c for f, c in distinct.items() if not (f / RESULT).exists()]
        self.total, self.failed = len(distinct), 0
        self._warnings: set[Note] = set()

    @property
    def ended(self) -> int:
        """How many cells have finished or failed."""
        return self.total - len(self.waiting)

    def run(self, listener: Listener, at_once: int | None = None) -> Figures | None:
        """Run the waiting cells. If any has a result, write the tables and plots."""
        self._listener = listener
        (self.out / "cells").mkdir(parents=True, exist_ok=True)
        with exclusive(self.out):
            self._prepare()
            groups = defaultdict(list)  # Flower fixes its number of nodes at its start
            for cell in self.waiting:
                groups[cell.settings.clients].append(cell)
            for cells in groups.values():
                self._finish(cells, at_once or runs_at_once(cells[0].settings))
            return self._write_outputs() if self.failed < self.total else None

    def _prepare(self) -> None:
        splits = Splits(self.out / "splits")
        for cell in [*self.waiting]:
            if (cell.job.out / CHECKPOINT).exists():
                continue
            shutil.rmtree(cell.job.out, ignore_errors=True)  # it never began
            try:
                with cell.job.locked():
                    cell.job.open(simulated=True, split=splits.link)
            except (UserError, OSError) as error:
                self._settle(cell, describe(error))

    def _finish(self, cells: list[Cell], at_once: int) -> None:
        while cells:
            stream = self._launch(cells, at_once)
            cells = [cell for cell in cells if cell in self.waiting]
            if cells and stream.paused():
                self._listener(CARRYING_ON)
                continue
            if stream.run_id is None:
                raise UserError(stream.failure())
            # Any that are left met a dead process. One at a time shows whose fault.
            if cells and at_once == 1:
                cause = f"a process died; see {self.out / 'flower.log'}"
                self._settle(cells.pop(0), cause)
            at_once = 1

    def _launch(self, cells: list[Cell], at_once: int) -> Stream:
        def listen(event: Event) -> None:
            if isinstance(event, CellEnded):
                self._settle(cells[event.number], event.failure)
            elif isinstance(event, RoundEnded):
                self._listener(event)
            elif isinstance(event, Note) and event.kind == "warning":
                self._warn(event)

        jobs = [cell.job.model_copy(update={"resume": True}) for cell in cells]
        config = {"jobs": Jobs(jobs=jobs, at_once=at_once).model_dump_json()}
        runs = [cell.settings for cell in cells]
        with (
            TemporaryDirectory(prefix="fedrnc-", ignore_cleanup_errors=True) as scratch,
            (self.out / "flower.log").open("a", encoding="utf-8") as log,
        ):
            flower.stage_app(
                Path(scratch), config, {s.method for s in runs}, self._warn
            )
            flower.simulate(Path(scratch), runs, stream := Stream(log, listen), at_once)
        return stream

    def _warn(self, note: Note) -> None:
        """Pass a warning on, but only once: many cells have the same."""
        if note not in self._warnings:
            self._warnings.add(note)
            self._listener(note)

    def _settle(self, cell: Cell, failure: str) -> None:
        self.waiting.remove(cell)
        self.failed += bool(failure)
        self._listener(Settled(cell, failure))

    def _write_outputs(self) -> Figures:
        from fedrnc.sweep.plots import draw_plots, save_plot

        figures, start = Figures(self.cells), self.out / self.name
        kinds = {"md": tables.as_markdown, "csv": tables.as_csv, "tex": tables.as_latex}
        for suffix, render in kinds.items():
            write_atomically(Path(f"{start}.{suffix}"), render(figures).encode())
        for title, plot in draw_plots(figures).items():
            save_plot(plot, f"{start}-{title}")
        return figures
