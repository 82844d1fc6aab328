"""`fedrnc sweep`: prepare the cells, hand them to Flower together, and tabulate."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from fedrnc.base.errors import UserError, describe
from fedrnc.base.names import printable
from fedrnc.base.storage import write_atomically
from fedrnc.cli.watch import STEP, Watcher
from fedrnc.launch import flower
from fedrnc.launch.job import Jobs, exclusive
from fedrnc.launch.run import INTERRUPTED
from fedrnc.protocol.events import CELL
from fedrnc.results.result import RESULT
from fedrnc.results.summary import percent
from fedrnc.strategies.engine.checkpoint import CHECKPOINT
from fedrnc.sweep import tables
from fedrnc.sweep.figures import ACCURACY, Figures
from fedrnc.sweep.plan import Cell, read_cells
from fedrnc.sweep.splits import Splits


def run_sweep(file: Path, pairs: Iterable[str], out: Path, at_once: int | None) -> None:
    out = out.expanduser().resolve()
    cells = read_cells(file, pairs, out)
    if out.is_file() or (any(out.glob("[!.]*")) and not (out / "cells").is_dir()):
        raise UserError(f"--out: {out} is neither empty nor a sweep's; choose another")
    (out / "cells").mkdir(parents=True, exist_ok=True)
    with exclusive(out):
        sweep = Sweep(cells, out, at_once)
        try:
            sweep.run()
        except KeyboardInterrupt:
            print("Stopped. The same command continues.", file=sys.stderr)
            sys.exit(INTERRUPTED)
        if sweep.done:
            _write_outputs(Figures(cells), out, file.stem)
    if sweep.failed:
        raise UserError(
            f"{sweep.failed} of {sweep.total} cells failed, as said above; the same "
            "command tries them again"
        )


class Sweep:
    def __init__(self, cells: list[Cell], out: Path, at_once: int | None) -> None:
        self.out, self.at_once = out, at_once
        distinct = {cell.job.out: cell for cell in cells}
        self.waiting = [c for f, c in distinct.items() if not (f / RESULT).exists()]
        self.total, self.failed = len(distinct), 0
        self.done = self.total - len(self.waiting)

    def run(self) -> None:
        print(f"{self.total} cells, {self.done} finished already", file=sys.stderr)
        self._prepare()
        groups = defaultdict(list)  # Flower fixes its number of nodes when it starts
        for cell in self.waiting:
            groups[cell.settings.clients].append(cell)
        for cells in groups.values():
            at_once = self.at_once or flower.runs_at_once(cells[0].settings)
            while cells:
                self._launch(cells, at_once)
                cells = [cell for cell in cells if cell in self.waiting]
                # Any that are left met a dead process. One at a time shows whose fault.
                if cells and at_once == 1:
                    cause = f"a process died; see {self.out / 'flower.log'}"
                    print(self.settle(cells.pop(0), cause), file=sys.stderr)
                at_once = 1

    def settle(self, cell: Cell, failure: str) -> str:
        """Count a cell as ended, and return the line that says so."""
        self.waiting.remove(cell)
        self.failed += bool(failure)
        self.done += not failure
        if failure:
            outcome = f"FAILED: {failure}"
        else:
            accuracy = Figures([cell]).figure(ACCURACY, cell.row, cell.column).mean
            outcome = percent(accuracy)
        return printable(f"[{self.done + self.failed}/{self.total}] {cell}: {outcome}")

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
                print(self.settle(cell, describe(error)), file=sys.stderr)

    def _launch(self, cells: list[Cell], at_once: int) -> None:
        jobs = [cell.job.model_copy(update={"resume": True}) for cell in cells]
        config = {"jobs": Jobs(jobs=jobs, at_once=at_once).model_dump_json()}
        with (
            TemporaryDirectory(prefix="fedrnc-", ignore_cleanup_errors=True) as scratch,
            (self.out / "flower.log").open("a", encoding="utf-8") as log,
        ):
            watcher = SweepWatcher(log, self, cells)
            settings = [cell.settings for cell in cells]
            flower.simulate(Path(scratch), config, settings, watcher, at_once)
        if watcher.run_id is None:
            raise UserError(f"Flower: {watcher.last_line}; see {log.name}")


class SweepWatcher(Watcher):
    """Shows cells where a single run shows rounds."""

    def __init__(self, log: IO[str], sweep: Sweep, cells: list[Cell]) -> None:
        super().__init__(log)
        self.sweep, self.cells = sweep, cells

    def take(self, line: str) -> None:
        sweep = self.sweep
        if line.startswith(CELL):
            number, _, failure = line.removeprefix(CELL).partition(" ")
            self.console.print(sweep.settle(self.cells[int(number)], failure))
        elif step := STEP.match(line):
            done = sweep.total - len(sweep.waiting)
            self.show(done, sweep.total, f"{done}/{sweep.total} cells; {step[3]}")


def _write_outputs(figures: Figures, out: Path, name: str) -> None:
    from fedrnc.sweep.plots import draw_plots

    formats = {"md": tables.as_markdown, "csv": tables.as_csv, "tex": tables.as_latex}
    for suffix, render in formats.items():
        write_atomically(out / f"{name}.{suffix}", render(figures).encode())
    for title, plot in draw_plots(figures).items():
        plot.savefig(out / f"{name}-{title}.png", dpi=150)
        plot.savefig(out / f"{name}-{title}.pdf")
    print(tables.markdown(tables.table_of(figures, ACCURACY)))
    print(f"Tables and plots: {out / name}*")
