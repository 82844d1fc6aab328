"""Put a server's status into words and tables, for a terminal and a page alike."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from rich.cells import cell_len, set_cell_size

from fedrnc.base.names import abridged, natural, printable
from fedrnc.cli.server_status import Status
from fedrnc.pki.expiry import AT_SERVER, NOTICE
from fedrnc.results.summary import percent

STALLED = timedelta(seconds=90)  # a server writes its presence thrice as often
CHANGES = {"none": "none", "waiting": "waiting", "copying": "arriving", "untold": "-"}


class Text(NamedTuple):
    words: str
    tone: Literal["", "good", "bad", "quiet"] = ""


@dataclass
class Section:
    """A title, some sentences, a table whose first row is its head, and notes on it."""

    title: str
    lines: list[Text]
    progress: tuple[int, int] | None = None
    table: list[list[Text]] = field(default_factory=list)
    notes: list[Text] = field(default_factory=list)


def sections(status: Status) -> list[Section]:
    """Describe the server with its sites, and then each run."""
    runs = [*map(_run, status["runs"])] or [Section("Runs", [Text("None has begun.")])]
    return [_server(status), *runs]


def lines(status: Status) -> Iterator[str]:
    """Lay the sections out as plain text."""
    for number, section in enumerate(sections(status)):
        yield from [""] * bool(number)
        yield section.title
        yield from (f"  {line.words}" for line in section.lines)
        rows = [[printable(cell.words) for cell in row] for row in section.table]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        yield from [""] * bool(rows)
        for row in rows:
            yield f"  {'  '.join(map(set_cell_size, row, widths))}".rstrip()
        yield from [""] * bool(rows and section.notes)
        yield from (f"  {note.words}" for note in section.notes)


def _server(status: Status) -> Section:
    server, sites = status["server"], status["sites"]
    section = Section("Server", [*_state(server, sites)])
    if sites:
        head = ["Site", "Connected", "Version", "Device", "Changes", "Certificate"]
        section.table = [[*map(Text, [*head, "Last fault"])]]
    for name, site in sites.items():
        section.table.append([Text(name), *_cells(site)])
        if fault := site["last_fault"]:
            text = f"{_ago(fault['time'])}: {name} {fault['text']}."
            section.notes.append(Text(text[0].upper() + text[1:]))
    if other := [name for name, site in sites.items() if site["same_code"] is False]:
        text = (
            f"Runs will be refused at {abridged(other)}, whose FedRNC differs from the "
            "server's; install the same everywhere, and restart."
        )
        section.notes.append(Text(text, "bad"))
    ends = [*server["expires"].values(), *(site["expires"] for site in sites.values())]
    if any(_age(end) > -NOTICE for end in ends):
        section.notes.append(Text(f"To renew the certificates, {AT_SERVER}.", "bad"))
    if removed := sorted(status["removed"].items(), key=lambda item: item[1]):
        names = (f"{name} on {day[:10]}" for name, day in reversed(removed))
        section.notes.append(Text(f"Removed: {abridged(names)}.", "quiet"))
    return section


def _state(server: Status, sites: Status) -> Iterator[Text]:
    if not server["last_seen"]:
        yield Text("It has yet to start with this release, and then lists its sites.")
        return
    seen = _ago(server["last_seen"])
    if not server["running"]:
        yield Text(f"Not running. It was last seen {seen}.", "bad")
    elif _age(server["last_seen"]) > STALLED:
        yield Text(f"It last reported {seen}; it is paused, or cannot write.", "bad")
    else:
        connected = sum(site["connected"] for site in sites.values())
        yield Text(
            f"Running FedRNC {server['version']} on {server['address']}, with "
            f"{connected} of {len(sites)} sites connected."
        )
    own, authority = (server["expires"][whose] for whose in ("server", "authority"))
    yield Text(
        f"Its certificate lasts until {own[:10]}, and the authority's until "
        f"{authority[:10]}.",
        "bad" if _age(min(own, authority)) > -NOTICE else "quiet",
    )


def _cells(site: Status) -> Iterator[Text]:
    if site["connected"]:
        yield Text("yes", "good")
    else:
        seen = site["last_seen"]
        yield Text(f"no, last seen {_ago(seen)}" if seen else "never", "bad")
    if site["same_code"] is False:
        yield Text(f"{site['version']}, differs", "bad")
    else:
        yield Text(site["version"] or "-")
    yield Text(site["device"] or "-")
    yield Text(CHANGES.get(site["changes"], "-"))
    end = site["expires"]
    word = "expired" if _age(end) > timedelta() else "until"
    yield Text(f"{word} {end[:10]}", "bad" if _age(end) > -NOTICE else "")
    yield Text(_ago(fault["time"]) if (fault := site["last_fault"]) else "-")


def _run(run: Status) -> Section:
    section = Section(f"Run {run['folder']}", [_progress(run)])
    if run["state"] == "running" and (last := run["round"]):
        section.progress = last["step"], last["steps"]
    if watcher := run["watcher"]:
        if watcher["running"]:
            section.lines.append(Text(f"The watcher is {watcher['doing']}."))
        else:
            text = (
                f"The watcher is not running. It last looked {_ago(watcher['looked'])}."
            )
            section.lines.append(Text(text, "bad"))
        if last := watcher["last"]:
            text = f"Its last event, {_ago(last['time'])}: {last['text']}"
            section.lines.append(Text(text))
    if run["unreadable"]:
        section.lines.append(Text(f"Error: {run['unreadable']}", "bad"))
    elif run["models"] and run["models"]["models"]:
        _add_models(section, run["models"])
    else:
        section.lines.append(Text("It has no model yet.", "quiet"))
    return section


def _progress(run: Status) -> Text:
    last = run["round"]
    place = last and f"round {last['step']} of {last['steps']} ({last['place']})"
    match run["state"]:
        case "running":
            doing = run["doing"] or (f"done with {place}" if place else "starting")
            return Text(f"Running, begun {_ago(run['began'])}: {doing}.", "good")
        case "finished":
            return Text(f"Finished {_ago(run['ended'])}.")
        case "failed":
            return Text(f"Failed {_ago(run['ended'])}: {run['failure']}.", "bad")
        case "interrupted":
            after = f" after {place}" if place else ""
            return Text(f"Interrupted{after}. It began {_ago(run['began'])}.", "bad")
    return Text("It has yet to begin.")


def _add_models(section: Section, listing: Status) -> None:
    head = ["Model", "Made (UTC)", "Classes", "Accuracy", "Sites"]
    section.table = [[*map(Text, head)]]
    for model in reversed(listing["models"]):
        number, figure = model["number"], model["figure"]
        if number == listing["in_use"]:
            first = Text(f"{number}, in use", "good")
        elif model["kept_aside"]:
            first = Text(f"{number}, kept aside", "quiet")
            section.notes.append(Text(f"Model {number}: {model['reason']}", "quiet"))
        else:
            first = Text(str(number))
        accuracy = percent(figure["accuracy"]) if figure else "-"
        if figure and figure["interval"]:
            accuracy += f" ({' to '.join(map(percent, figure['interval']))})"
        made = model["made"][:16].replace("T", " ")
        sites = abridged(sorted(model["sites"], key=natural))
        cells = made, f"{len(model['classes']):,}", accuracy, sites
        section.table.append([first, *map(Text, cells)])
    if behind := listing["behind"]:
        text = f"The latest change of the models has yet to reach {abridged(behind)}."
        section.notes.append(Text(text))


def _age(time: str) -> timedelta:
    return datetime.now(UTC) - datetime.fromisoformat(time)


def _ago(time: str) -> str:
    seconds = max(int(_age(time).total_seconds()), 0)
    for unit, length in (("days", 24 * 3600), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length} {unit} ago"
    return f"{seconds} s ago"
