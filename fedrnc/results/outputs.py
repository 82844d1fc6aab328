"""Write the files of a run's folder."""

import json
from pathlib import Path

from fedrnc.results.result import RESULT, Result
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.state import RunState
from fedrnc.storage import write_atomically


def write_log(folder: Path, state: RunState) -> None:
    """Write `rounds.jsonl` anew from the checkpoint, so a resume repeats no line."""
    lines = "".join(one.model_dump_json() + "\n" for one in state.history.rounds)
    write_atomically(folder / "rounds.jsonl", lines.encode())


def write_result(folder: Path, result: Result) -> None:
    """Write `result.json`, which is also what marks a sweep's cell as finished."""
    write_atomically(folder / RESULT, json.dumps(result, indent=2).encode())


def write_report(folder: Path, checkpoint: Checkpoint, result: Result) -> None:
    from fedrnc.results.report import render_report

    report = render_report(result, checkpoint.state.history.rounds, folder)
    write_atomically(folder / "report.html", report.encode())
