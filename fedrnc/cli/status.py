"""What `fedrnc status` prints, for a run, a site or a server."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, printable
from fedrnc.cli import oversight, server_status, server_view
from fedrnc.cli.browser import open_privately
from fedrnc.data_prep.own.survey import site_folders
from fedrnc.results.result import RESULT
from fedrnc.results.summary import percent
from fedrnc.review.status import site_status
from fedrnc.runs.checkpoint import stored_state
from fedrnc.runs.next_action import Action, next_action
from fedrnc.runs.state import RunState
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.state import STATE

Status = dict[str, Any]


def show(folder: Path, as_json: bool) -> None:
    if not folder.is_dir():
        raise UserError(
            f"{folder} is not a folder; give a run's, or a site's or a server's state"
        )
    if server_status.is_server(folder):
        status, lines = server_status.collect(folder), server_view.lines
    elif state := stored_state(folder):
        status, lines = _run_status(state, folder), _run
    else:
        status, lines = _site_status(folder), _site
    if as_json:
        print(json.dumps(status, indent=2))
    else:
        print(*map(printable, lines(status)), sep="\n")


def serve(state: Path, port: int, host: str) -> None:
    """Serve a server's status until it is interrupted."""
    from fedrnc.base.loopback import listening
    from fedrnc.cli.server_page import routes_of

    if not server_status.is_server(state):
        raise UserError(f"--serve: {state} is not the --state of a `fedrnc server`")
    address, server, connection = listening(routes_of(state), port, host)
    print(f"Open {address}\nCtrl-C ends.", flush=True)
    with TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        if sys.stdout.isatty():
            open_privately(address, Path(folder, "open-status.html"))
        server.run([connection])


def _site_status(folder: Path) -> Status:
    """Collect a site's status.

    A site that has only refused so far has a log, but no state.
    """
    trained = (folder / STATE).exists() or any(folder.glob(f"*/{STATE}"))
    if not trained and (status := oversight.status(folder)):
        return status
    return site_status(folder) | oversight.status(StateFolders.find(folder).shared)


def _run_status(state: RunState, folder: Path) -> Status:
    settings, members = state.settings, state.active()
    action = next_action(state, returned=members if state.simulated else ())
    done = action in (Action.DONE, Action.REDO_TASK) and (folder / RESULT).exists()
    steps, sites = [] if done else ["carry on where the run stopped"], {}
    if asked := sorted(settings.federation.forgotten - {*state.sites.forgotten}):
        steps.append(f"forget {abridged(asked)}")
    if done and action is Action.REDO_TASK:
        steps.append("learn the last task again, with the sites that were away")
    if (root := settings.data.sites) and not root.is_dir():
        steps.append(f"stop, since {root} is missing; give its place as data.sites")
    elif root:
        now = {*site_folders(root, state.sites.forgotten)} - settings.federation.removed
        steps += [f"add the site {name}" for name in sorted(now - {*members})]
        steps += [
            f"stop, since the folder of {n} is gone" for n in sorted({*members} - now)
        ]
        for name in sorted(now & {*members}):
            if (folder / "sites" / name / STATE).exists():
                sites[name] = site = site_status(folder / "sites" / name)
                steps += [f"{site['resume']} at {name}"] if site["resume"] else []
    elif not state.simulated:
        steps.append("learn what has changed at the sites; `fedrnc status` there says")
    last = state.history.scores[-1] if state.history.scores else None
    by_class = [*last.accuracy.values()] if last else []
    return {
        "run": state.run,
        "method": settings.method,
        "finished": done,
        "tasks": state.task,
        "exchanges": state.history.last_step,
        "classes": state.classes.names,
        "accuracy": sum(by_class) / len(by_class) if by_class else None,
        "interval": last and last.interval,
        "rename": settings.classes.rename,
        "drop": settings.classes.drop,
        "members": sorted(members),
        "forgotten": state.sites.forgotten,
        "sites": sites,
        "resume": "; ".join(steps),
    }


def _run(status: Status) -> Iterator[str]:
    state = "Finished" if status["finished"] else "Unfinished"
    yield (
        f"{state} run of {status['method']}: "
        f"{status['tasks']} task(s) done, {len(status['classes']):,} classes, "
        f"{len(status['members']):,} site(s) ({abridged(status['members'])})."
    )
    if ends := status["interval"]:
        interval = " to ".join(map(percent, ends))
        yield f"Accuracy {percent(status['accuracy'])}, in the interval {interval}."
    elif status["accuracy"] is not None:
        yield f"Accuracy {percent(status['accuracy'])}."
    yield from (f"The class {old} is renamed {new}." for old, new in status["rename"])
    yield from (f"The class {name} is dropped." for name in status["drop"])
    for name, day in status["forgotten"].items():
        yield f"The site {name} was forgotten on {day}."
    for site in status["sites"].values():
        yield from _facts(site)
    yield f"A resume would {status['resume'] or 'change nothing'}."


def _site(status: Status) -> Iterator[str]:
    yield from _facts(status) if "site" in status else ["The site has taken no step."]
    yield from oversight.lines(status)
    if "resume" in status:
        yield f"A resume would {status['resume'] or 'find no change here'}."


def _facts(status: Status) -> Iterator[str]:
    yield f"Site {status['site']}: {status['samples']:,} images, run {status['run']}."
    if "labels" not in status:
        return
    counts = status["labels"].most_common()
    yield f"  Labels: {', '.join(f'{n:,} {name}' for name, n in counts) or 'none'}."
    for task, count in status["kept"].items():
        yield (
            f"  The {count:,} images of task {task} are gone. Their "
            f"{status['keeps']} stay until `fedrnc forget` drops them."
        )
    yield f"  {gain_line(status['gain'])}"
    yield from (f"  Warning: {warning}" for warning in status["warnings"])
    yield from (f"  Error: {error}" for error in status["errors"])


def gain_line(gain: Status | None) -> str:
    """Say in a sentence or two what a site has gained from the federation."""
    if gain is None:
        return "It has no image to test on, so it cannot tell what it gained."
    if gain["federation"] is None:
        return (
            "Its labels and the model disagree too much to tell what it gained; the "
            "spot checks in its review would tell."
        )
    ends = " to ".join(f"{end:.0f}" for end in gain["interval"] or ())
    start = (
        f"On {gain['images']:,} of its images, the federation's model has "
        f"{percent(gain['federation'])}{ends and f' ({ends})'}"
    )
    if gain["alone"] is None:
        return f"{start}. It has no figure for a model from its own data alone."
    both = f"{start}, and one from its own data alone {percent(gain['alone'])}."
    if gain["gain"] is None:
        return both
    low, high = gain["gain_interval"]
    unsure = ", so it cannot tell which is better" * (low <= 0 <= high)
    points = f"{gain['gain']:+.1f} points ({low:+.0f} to {high:+.0f})"
    return f"{both} It gained {points}{unsure}."
