"""What `fedrnc check` prints."""

import json
from collections.abc import Iterator
from pathlib import Path

from fedrnc.base.names import printable
from fedrnc.data_prep.own.check import UNSURE, Report, check
from fedrnc.settings.sections import Settings
from fedrnc.strategies.catalogue import refits


def show(folder: Path, settings: Settings, several: bool | None, as_json: bool) -> bool:
    """Print the tasks and problems, and return whether training could start."""
    report = check(folder, settings, several, not refits(settings.method))
    if as_json:
        print(json.dumps(report, indent=2))
        return not report["errors"]
    lines = [*(_sites(report) if "sites" in report else _site(report))]
    if any(" in all): " in line for line in lines):
        lines.append("--json names every one of those files.")
    ready = (
        "Ready, if this is one site."
        if UNSURE in report["warnings"]
        else "Ready to train."
    )
    lines.append("Training cannot start." if report["errors"] else ready)
    print(*map(printable, lines), sep="\n")
    return not report["errors"]


def _site(report: Report) -> Iterator[str]:
    for task, counts in report["tasks"].items():
        yield f"Task {task}: {sum(counts.values()):,} images, {len(counts)} classes"
        yield from (f"{count:>9,}  {name}" for name, count in counts.items())
    yield from _problems(report)


def _sites(report: Report) -> Iterator[str]:
    for name, site in report["sites"].items():
        images = sum(sum(counts.values()) for counts in site["tasks"].values())
        yield f"Site {name}: {images:,} images in {len(site['tasks'])} task(s)"
        yield from (f"Warning: {name}: {warning}" for warning in site["warnings"])
    widths = {site: max(len(site), 7) + 2 for site in report["sites"]}
    yield "".join(f"{site:>{width}}" for site, width in widths.items())
    for name, counts in report["classes"].items():
        cells = (f"{counts.get(site, '-'):>{width}}" for site, width in widths.items())
        yield f"{''.join(cells)}  {name}"
    yield from _problems(report)


def _problems(report: Report) -> Iterator[str]:
    yield from (f"Warning: {warning}" for warning in report["warnings"])
    yield from (f"Error: {error}" for error in report["errors"])
