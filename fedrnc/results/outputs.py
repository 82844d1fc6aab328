"""Write the files of a run's folder."""

import json
from pathlib import Path

from fedrnc.results.model_file import MODEL, save_model
from fedrnc.results.result import Result, build_result
from fedrnc.storage import write_atomically
from fedrnc.strategies.checkpoint import Checkpoint, Progress


def write_log(folder: Path, progress: Progress) -> None:
    """Written anew from the checkpoint, so a resumed run never repeats a line."""
    lines = "".join(one.model_dump_json() + "\n" for one in progress.rounds)
    write_atomically(folder / "rounds.jsonl", lines.encode())


def write_results(folder: Path, checkpoint: Checkpoint, test_split: str) -> Result:
    from fedrnc.results.report import render_report

    result = build_result(checkpoint, test_split)
    save_model(folder / MODEL, checkpoint)
    write_atomically(folder / "result.json", json.dumps(result, indent=2).encode())
    report = render_report(result, checkpoint.progress.rounds)
    write_atomically(folder / "report.html", report.encode())
    return result
