"""What `fedrnc review`, `decide` and `labels` print."""

import logging
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from fedrnc.base.names import abridged, printable
from fedrnc.cli.browser import open_privately
from fedrnc.review.decisions import take_decisions
from fedrnc.review.labels import write_labels
from fedrnc.review.outputs import write_review
from fedrnc.review.verdicts import Status, StoredSite
from fedrnc.site.store.state import EVALUATION

log = logging.getLogger(__name__)


def review(state: Path, out: Path, data: Path | None, tasks: bool) -> None:
    """Write a site's review page and tables, and print the count of each status."""
    site = StoredSite(state, data)
    _note_if_moved(site)
    verdicts = write_review(site, out, tasks=tasks)
    counts = Counter(verdict.status for verdict in verdicts).most_common()
    print(f"{len(verdicts):,} labels:", ", ".join(f"{n:,} {s}" for s, n in counts))
    if asked := sum(verdict.asked for verdict in verdicts):
        print(
            f"The spot check has {asked:,} labels, drawn at random; decide on them all."
        )
    print(f"Open {out / 'review.html'}; the table is {out / 'review.csv'}")
    if tasks:
        print(f"For Label Studio: {out / 'label-studio.xml'} and label-studio.json")


def serve(state: Path, data: Path | None, port: int, host: str, wait: bool) -> None:
    """Serve the review until it is interrupted."""
    from fedrnc.review.server import Review, listening, states_in

    if wait and not states_in(state):
        print(printable(f"Waiting for the first run in {state}."), flush=True)
        while not states_in(state):
            time.sleep(2)
    review = Review(state, data)
    _note_if_moved(review.session.site)
    address, server, connection = listening(review, port, host)
    print(f"Open {address}\nEach decision is saved at once. Ctrl-C ends.", flush=True)
    if sys.stdout.isatty():
        open_privately(address, review.session.site.folders.run / "open-review.html")
    with suppress(KeyboardInterrupt):
        server.run([connection])


def _note_if_moved(site: StoredSite) -> None:
    if not site.root.is_dir():
        log.warning(
            "Warning: the site's folder %s is missing, so only small copies are shown; "
            "if it has moved, give its place with --data",
            site.root,
        )


def decide(state: Path, table: Path) -> None:
    """Store a table's decisions, and name those that are stale or make a new class."""
    site = StoredSite(state)
    outcome = take_decisions(site, table)
    stored = [entry for entry in outcome.stored if entry.topic == "label"]
    use = "evaluation" if site.state.header.run == EVALUATION else "resume"
    print(f"Stored {len(stored):,} decision(s), for the next {use}.")
    marks = Counter(entry.label for entry in outcome.stored if entry.topic == "cluster")
    for label, count in marks.items():
        verb = "Restored" if label is None else "Dismissed"
        print(f"{verb} {count:,} image(s) as members of an unnamed class.")
    if replaced := [entry.file for entry in stored if entry.before is not None]:
        print(printable(f"They replace earlier ones on {abridged(replaced)}."))
    for decision, last in outcome.stale:
        words = {None: "withdrawn", "": "excluded"}
        if last.topic == "cluster":
            words = {None: "restored", "": "dismissed"}
        now = words.get(last.label, repr(last.label))
        who = f"{last.by or 'somebody'} on {last.at.astimezone():%Y-%m-%d %H:%M}"
        _warn(f"stale, and not applied: {decision.file} has become {now}, by {who}")
    if outcome.stale and table.suffix.lower() != ".json":
        _warn("to apply a stale decision all the same, empty its cell under `stamp`")
    if outcome.missing:
        _warn(f"the site no longer has {abridged(one.file for one in outcome.missing)}")
    known = {site.naming.key(name) for name in site.classes}
    for name, count in Counter(site.naming(e.label) for e in stored if e.label).items():
        if name and site.naming.key(name) not in known:
            _warn(f"{name!r} is a new class, of {count} image(s)")


def _warn(text: str) -> None:
    log.warning("Warning: %s", printable(text))


def labels(state: Path, out: Path) -> None:
    counts = write_labels(StoredSite(state), out)
    changed = counts[Status.DECIDED] + counts[Status.EXCLUDED]
    doubted = counts[Status.SUSPECT] + counts[Status.UNKNOWN] + counts[Status.LOOK]
    print(
        f"Wrote {counts.total():,} labels to {out}: {changed:,} decided or excluded, "
        f"and the rest as given. The model doubts {doubted:,} of those."
    )
