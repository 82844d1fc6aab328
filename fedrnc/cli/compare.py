"""What `fedrnc compare` asks and prints."""

import json
import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import typer
from rich.filesize import decimal

from fedrnc.base.errors import UserError
from fedrnc.base.names import printable
from fedrnc.cli.runs import INTERRUPTED
from fedrnc.cli.tables import aligned
from fedrnc.compare.candidates import candidates_of
from fedrnc.compare.comparison import Comparison
from fedrnc.compare.costs import count_images
from fedrnc.compare.verdict import Verdict, verdict_on
from fedrnc.flower.environment import server_workdir
from fedrnc.launch.display import Display
from fedrnc.learning import backbones
from fedrnc.protocol.events import Event, Note, Progress, RoundEnded

AGAIN = "The same command continues."
LEGEND = (
    "Accuracy is balanced, out of sample, and against the given labels and decisions. "
    "Each difference is from {yardstick} on the same images, with its 95% interval. "
    "The time for features is on one core or the GPU of this machine, without a cache."
)


def show(
    source: str | None,
    pairs: list[str],
    tried: list[str],
    out: Path,
    superlink: str | None,
    agreed: bool,
    as_json: bool,
) -> None:
    """Say what the comparison will cost, carry it out, and print the ranking."""
    if not (base := server_workdir() if superlink else Path.cwd()):
        raise UserError(
            "--superlink: compare on the server's machine, with FLWR_HOME set to the "
            "--state of `fedrnc server`"
        )
    candidates = candidates_of(source, pairs, tried, superlink, base)
    try:
        with Comparison.opened((base / out.expanduser()).resolve(), candidates) as one:
            _carry_out(one, asking=sys.stdin.isatty() and not agreed)
    except KeyboardInterrupt:
        print(f"Stopped. {AGAIN}", file=sys.stderr)
        sys.exit(INTERRUPTED)
    verdict = verdict_on(one)
    if as_json:
        print(json.dumps(verdict, indent=2))
    else:
        print(*map(printable, _lines(verdict)), sep="\n")


def _carry_out(comparison: Comparison, asking: bool) -> None:
    if done := [one.day for one in comparison.ranking().outcomes.values()]:
        _say(
            f"{len(done)} candidate(s) finished already, the first on {min(done)}. To "
            "compare on the data as it is now, choose another --out."
        )
    if not comparison.waiting:
        return
    images = count_images(next(iter(comparison.candidates.values())).settings)
    _tell([*_downloads(comparison)], asking)
    with Display() as display:
        for entry in comparison.waiting:
            display.show(f"fetching and timing {comparison.names[entry.number]}")
            comparison.measure(entry)
    _tell([*_plan(comparison, images)], asking)
    with Display() as display, _once_each() as is_new:
        for place, entry in enumerate(waiting := comparison.waiting, 1):
            title = f"[{place}/{len(waiting)}] {comparison.names[entry.number]}"
            display.line(title)
            display.show(title)
            try:
                comparison.run(entry, partial(_listen, display, title, is_new))
            except UserError as error:
                raise UserError(f"{printable(str(error))}\n{AGAIN}") from error


@contextmanager
def _once_each() -> Iterator[Callable[[str], bool]]:
    """Hush the warnings that each trial would repeat, and yield the test for that."""
    said, handlers = Counter[str](), [*logging.getLogger("fedrnc").handlers]

    def is_new(what: str | logging.LogRecord) -> bool:
        said[text := what if isinstance(what, str) else what.getMessage()] += 1
        return said[text] == 1

    with ExitStack() as stack:
        for handler in handlers:
            handler.addFilter(is_new)
            stack.callback(handler.removeFilter, is_new)
        yield is_new


def _listen(
    display: Display, title: str, is_new: Callable[[str], bool], event: Event
) -> None:
    match event:
        case RoundEnded():
            display.show(f"{title}: {event.place}", event.step, event.steps)
        case Note(kind="warning") if is_new(event.text):
            display.warn(event.text)
        case Note(kind="notice") if is_new(event.text):
            display.line(event.text)
        case Note(kind="status") | Progress():
            display.show(f"{title}: {event}")


def _downloads(comparison: Comparison) -> Iterator[str]:
    waiting = (comparison.candidates[entry.number] for entry in comparison.waiting)
    models = {(c.settings.model.name, c.settings.model.revision): c for c in waiting}
    for name, revision in models:
        size, present = backbones.hub.download_size(name, revision)
        if not present:
            yield f"To download: {name}" + (f", {decimal(size)}" if size else "")


def _plan(comparison: Comparison, images: int | None) -> Iterator[str]:
    names, count = comparison.names, images or 1000
    yield from (
        f"Left out: {names[n]}: {why}" for n, why in comparison.left_out.items()
    )
    costs = {e.number: e.costs for e in comparison.waiting if e.costs}
    if not costs:
        return
    rows = [
        [
            names[n],
            _time(count * c.seconds),
            *map(decimal, (c.download, count * c.kept)),
        ]
        for n, c in costs.items()
    ]
    yield from aligned(["To fit", "Features", "Download", "Storage"], rows)
    whose = (
        f"the sites' {images:,} images" if images else "every 1,000 images at a site"
    )
    yield (
        f"For {whose}, the features take about "
        f"{_time(count * sum(one.seconds for one in costs.values()))} on one core or "
        "the GPU of this machine, and less with more cores or a cache. The fits and "
        "any adaptation come on top, and in each the sites send as much as in a run."
    )
    if not images:
        yield "Each site downloads the backbones that it lacks and its policy lists."


def _tell(lines: list[str], asking: bool) -> None:
    for line in lines:
        _say(line)
    if lines and asking and not typer.confirm("Go on?", default=True, err=True):
        raise UserError("nothing more was done; name other candidates with --try")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _lines(verdict: Verdict) -> Iterator[str]:
    header = "Candidate Accuracy Difference Images Features Fit Sent Download Storage"
    rows = (
        [
            one["name"],
            f"{one['accuracy']:.1f}%",
            "-"
            if one["name"] == verdict["yardstick"]
            else "{:+.1f} ({:+.1f} to {:+.1f})".format(one["gain"], *one["interval"]),
            f"{one['images']:,}",
            *(_time(one[f"{part}_seconds"]) for part in ("feature", "fit")),
            *(decimal(one[f"bytes_{how}"]) for how in ("sent", "downloaded", "kept")),
        ]
        for one in verdict["candidates"]
    )
    yield from aligned(header.split(), rows)
    yield from ("", LEGEND.format(**verdict), *verdict["notes"])
    yield from (f"Left out: {name}: {why}" for name, why in verdict["left_out"].items())
    if (top := verdict["candidates"][0])["name"] != verdict["choice"]:
        yield from (
            "",
            f"The first in the table is {top['name']}:",
            f"  {top['command']}",
        )
    yield from ("", f"Choose {verdict['choice']}. {verdict['reason']}")
    yield f"  {verdict['command']}"


def _time(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
