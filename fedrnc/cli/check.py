"""What `fedrnc check` asks, prints and writes."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import typer

from fedrnc.base.errors import UserError
from fedrnc.base.names import printable
from fedrnc.cli.check_page import write_page
from fedrnc.data_prep.own import check, description
from fedrnc.data_prep.own.check import UNSURE, Report
from fedrnc.data_prep.own.survey import Survey, site_folders, survey
from fedrnc.data_prep.readers.folders import site_folder
from fedrnc.settings.sections import Settings

SHOWN = 300  # characters of a description's line


def show(
    folder: Path,
    settings: Settings,
    several: bool | None,
    as_json: bool,
    html: Path | None,
    write: bool,
) -> bool:
    """Print the tasks and problems, and return whether training could start."""
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--html: {html} must end in .html")
    asks = sys.stdin.isatty() and sys.stdout.isatty() and not as_json
    roots = {"": folder}
    if check.looks_like_sites(folder) if several is None else several:
        try:
            names = site_folders(folder, settings.federation.forgotten)
        except UserError as error:
            if as_json:
                report = check.of_sites({}, settings) | {"errors": [str(error)]}
                print(json.dumps(report, indent=2))
            raise
        roots = {name: site_folder(folder, name) for name in names}
    found = {n: _surveyed(root, settings, asks, write) for n, root in roots.items()}
    if "" in roots:
        report = check.of_one_site(found[""], settings, guessed=several is None)
    else:
        report = check.of_sites(found, settings)
    if html:
        write_page(html, roots, found, report, settings)
    if as_json:
        print(json.dumps(report, indent=2))
        return not report["errors"]

    lines = [*(_sites(report, folder) if "sites" in report else _site(report, folder))]
    if any(" in all): " in line for line in lines) and not html:
        lines.append("--html or --json names every one of those files.")
    lines += [f"Wrote {html}."] if html else []
    unsure = UNSURE in report["warnings"]
    ready = "Ready, if this is one site." if unsure else "Ready to train."
    lines.append("Training cannot start." if report["errors"] else ready)
    print(*map(printable, lines), sep="\n")
    return not report["errors"]


def _surveyed(root: Path, settings: Settings, asks: bool, write: bool) -> Survey:
    """Survey a folder, and ask about what is unclear if `asks` is set.

    Answers count for training only once they are written.
    """
    answers: list[int | None] = []

    def ask(text: str, choices: list[tuple[str, list[str]]]) -> int | None:
        answers.append(asked(root, text, choices))
        return answers[-1]

    found = survey(
        root,
        settings,
        None,
        ask=ask if asks else None,
        checking=True,
    )
    if not found.proposal or found.proposal.question:
        return found
    path = description.path_of(root)
    if write or (answers and typer.confirm(printable(f"Write {path}?"), default=True)):
        path = description.save(root, found.proposal.description)
        print(printable(f"Wrote {path}."), file=sys.stderr)
    elif answers:
        found.findings.errors.append(f"your answers count once they are in {path}")
    return found


def asked(root: Path, text: str, choices: list[tuple[str, list[str]]]) -> int | None:
    """Ask a question on a folder in the terminal, and return the choice's place."""
    lines = [f"{root}: {text}", *_numbered(choices), "  0. none of these"]
    print(*map(printable, lines), sep="\n")
    while not 0 <= (number := typer.prompt("Which", type=int)) <= len(choices):
        print(f"Type a number from 0 to {len(choices)}.")
    return number - 1 if number else None


def _numbered(choices: list[tuple[str, list[str]]]) -> Iterator[str]:
    for number, (meaning, lines) in enumerate(choices, 1):
        yield f"  {number}. {meaning}"
        yield from (f"       {line}" for line in lines)


def _site(report: Report, root: Path) -> Iterator[str]:
    if report["description"] and not report["question"]:
        path = description.path_of(root)
        yield f"Read by {path} as:" if path.exists() else "Read as:"
        for line in report["description"]:
            yield f"    {line[:SHOWN]}{' ...' if line[SHOWN:] else ''}"
    for task, counts in report["tasks"].items():
        yield f"Task {task}: {sum(counts.values()):,} images, {len(counts)} classes"
        yield from (f"{count:>9,}  {name}" for name, count in counts.items())
    if report["unlabelled"]:
        yield f"Unlabelled: {report['unlabelled']:,} images, which get a proposed label"
    if (groups := report["groups"])["count"]:
        yield f"{groups['images']:,} images are in {groups['count']:,} groups."
    yield from _problems(report, root, "")


def _sites(report: Report, folder: Path) -> Iterator[str]:
    for name, site in report["sites"].items():
        images = sum(sum(counts.values()) for counts in site["tasks"].values())
        more = f", and {site['unlabelled']:,} unlabelled" if site["unlabelled"] else ""
        yield f"Site {name}: {images:,} images in {len(site['tasks'])} task(s){more}"
        yield from _problems(site, site_folder(folder, name), f"{name}: ")
    widths = {site: max(len(site), 7) + 2 for site in report["sites"]}
    yield "".join(f"{site:>{width}}" for site, width in widths.items())
    for name, counts in report["classes"].items():
        cells = (f"{counts.get(site, '-'):>{width}}" for site, width in widths.items())
        yield f"{''.join(cells)}  {name}"
    yield from (f"Warning: {warning}" for warning in report["warnings"])


def _problems(report: Report, root: Path, site: str) -> Iterator[str]:
    yield from (f"Warning: {site}{warning}" for warning in report["warnings"])
    if question := report["question"]:
        yield f"Question: {site}{question['text']}"
        yield from _numbered([(c["meaning"], c["lines"]) for c in question["choices"]])
        yield (
            "Answer in a terminal, or write your choice into "
            f"{description.path_of(root)}, in place of any line with the same key."
        )
    else:
        yield from (f"Error: {site}{error}" for error in report["errors"])
