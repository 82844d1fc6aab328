"""The loop that looks at the sites, and decides when to fit and what to tell."""

import hashlib
import logging
import math
import re
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from fedrnc.base.errors import UserError, describe
from fedrnc.base.locks import is_held
from fedrnc.base.names import abridged, printable
from fedrnc.deploy import activity
from fedrnc.model_store.store import ModelStore
from fedrnc.protocol.events import ModelMade
from fedrnc.runs.checkpoint import CHECKPOINT, stored_state
from fedrnc.runs.job import LOCK, Job
from fedrnc.settings.sections import Settings
from fedrnc.strategies.catalogue import is_plugin
from fedrnc.watch.fit import Ending, Order, fit
from fedrnc.watch.looks import LEFT_OUT, OWN, SERVER, UNTOLD, Look, look_at
from fedrnc.watch.record import Kind, Outcome, Record, only_watcher

FIRST_PAUSE = 5  # seconds between the first two looks
PATIENCE = 600  # for a site or the server that is away, before that is told of
LONGEST_COPY = 3600  # after which a folder that never rests is read as it is
LONGEST_RETRY = 3600
MOST_FAULTS = 20  # that are remembered as told

log = logging.getLogger(__name__)


class Watcher:
    """Keeps one run up to date. `server` is a deployment's state folder."""

    def __init__(
        self,
        order: Order,
        server: Path | None,
        every: float,
        tell: Callable[[Outcome], None],
    ) -> None:
        job = order.job.anchored()
        self.order = order.model_copy(update={"job": job})
        self.run, self.server, self.every, self.tell = job.out, server, every, tell
        command = job.model_dump_json(include={"values", "preset"})
        self.command = hashlib.sha256(command.encode()).hexdigest()[:32]
        latest = ModelStore(self.run).catalogue().latest or None
        self.record = Record.load(self.run) or Record(model=latest)
        self._known: tuple[object, Settings] | None = None
        self._members: set[str] = set()  # of the run, as of `_known`
        self._away: dict[str, float] = {}  # since when
        self._before: Look | None = None
        self._since: dict[str, float] = {}  # when each kind of waiting began
        self._tried: dict[str, str] | None = None  # the marks of the last attempt
        self._retry = self._delay = 0.0
        self._untold: set[str] = set()
        self._said = False
        self._check()

    def watch(self) -> NoReturn:
        """Look and fit until interrupted."""
        with only_watcher(self.run):
            self.record.save(self.run)
            if self.server:
                activity.announce(self.server, self.run)
            self.step()
            time.sleep(min(self.every, FIRST_PAUSE))
            while True:
                self.step()
                time.sleep(self.every)

    def step(self) -> None:
        """Look once, and fit if the time has come."""
        self._tell_last()  # if a kill came in between
        try:
            self._act()
        except (UserError, OSError) as error:
            self._fault("failed", printable(describe(error)))
        self._save()

    def _act(self) -> None:
        record, settings = self.record, self._settings()
        look = look_at(settings, self.run, self.server)
        before, self._before = self._before, look
        self._warn_of_untold(look)
        if overdue := self._overdue(look):
            text = f"no word from {abridged(overdue)} for {PATIENCE // 60} minutes"
            self._fault("waiting", text, {*overdue} - {SERVER})
        excused = self._excused(look, overdue, settings)
        needed = [name for name in look.away if name not in excused]
        erasing = settings.federation.forgotten & self._members  # which needs no site
        if SERVER in needed or (needed and not erasing):
            self._tried = None  # whatever failed, their return may have mended it
            return self._say(f"waiting for {abridged(needed)} to connect")

        changed = look.differing(record.marks)
        wanted = bool(changed or look.copying or record.due or self._is_asked)
        wanted |= not settings.privacy.epsilon and bool(self._behind(look))
        moving = look.copying + look.differing(before.marks if before else {})
        if 0 <= self._waited("copy", wanted and bool(moving)) < LONGEST_COPY:
            return self._say(f"waiting for {_places(moving)} to stay unchanged")
        if not wanted:
            self._tried = None
            if record.faults and not overdue:
                self._report("unchanged", "all is well again, and nothing has changed")
            return self._say("watching for changes")
        if is_held(self.run / LOCK):
            return self._say("waiting for another run in the folder to end")
        if settings.privacy.epsilon and not self._is_asked:
            return self._leave_to_a_person(look, changed)
        if look.marks != self._tried or time.monotonic() >= self._retry:
            self._fit(look, changed, excused)
        return None

    def _overdue(self, look: Look) -> list[str]:
        """List those that have been away for longer than a restart takes."""
        now = time.monotonic()
        self._away = {name: self._away.get(name, now) for name in look.away}
        return [name for name, since in self._away.items() if now - since >= PATIENCE]

    def _excused(self, look: Look, overdue: list[str], settings: Settings) -> list[str]:
        """List the sites that are away, and that a fit can do without.

        A first fit needs all, and so does one that spends a budget.
        """
        if SERVER in look.away or not self._members or settings.privacy.epsilon:
            return []
        excused = {*look.away} - self._members
        here = {name for name, mark in look.marks.items() if mark != LEFT_OUT}
        here = (here | {*look.copying}) & self._members
        share = len(here) / max(len(here | ({*look.away} - excused)), 1)
        if share >= (settings.federation.quorum or 1):
            excused |= {*overdue}
        return sorted(excused)

    def _fit(self, look: Look, changed: list[str], excused: list[str]) -> None:
        record, again = self.record, look.marks == self._tried
        record.due = True
        if not again:
            self._say("fitting")
        self._save()
        job = self._job().model_copy(update={"excused": excused})
        ending = fit(self.order.model_copy(update={"job": job}), again)
        self._since.pop("copy", None)
        self._delay = min(2 * self._delay if again else self.every, LONGEST_RETRY)
        self._tried, self._retry = look.marks, time.monotonic() + self._delay
        if ending.error:
            self._fault("failed", ending.error, {*changed})
            return self._say("waiting to try again, as after any change")
        record.asked, record.marks, record.due = self.command, look.marks, False
        self._report_on(ending, {*changed}, self._behind(look))
        return self._say("watching for changes")

    def _report_on(self, ending: Ending, changed: set[str], behind: list[str]) -> None:
        result, model = ending.result, ModelMade(**ending.result["model"])
        told, self.record.model = self.record.model, model.number
        facts = {"model": model.number, "accuracy": result["accuracy"]}
        if model.number == told and behind:
            text = f"the models have not reached {abridged(behind)}; see the log there"
            return self._fault("failed", text, {*behind})
        if model.number == told:
            text = f"there was nothing to learn, and model {model.in_use} is in use"
            return self._report("unchanged", text, changed, **facts)
        kind: Kind = "new-model" if model.current else "kept-aside"
        facts["warnings"] = result["warnings"]
        return self._report(kind, str(model), changed, **facts)

    def _leave_to_a_person(self, look: Look, changed: list[str]) -> None:
        """Tell of a change that only a further share of the budget could learn."""
        self.record.marks, self.record.due = look.marks, False
        command = ["fedrnc", "run", "--resume", "--out", str(self.run)]
        command += ["--superlink", link] if (link := self.order.superlink) else []
        text = (
            f"learning the changes at {_places(changed) or 'the sites'} would spend "
            f"more of the privacy budget; if all sites agree: {shlex.join(command)} "
            "--set privacy.epsilon=HIGHER"
        )
        self._report("needs-budget", text, {*changed})
        self._say("watching for changes")

    def _behind(self, look: Look) -> list[str]:
        """List the sites that missed a model, or the operator's return to another."""
        behind = ModelStore(self.run).catalogue().behind()
        return [site for site in behind if look.marks.get(site, LEFT_OUT) != LEFT_OUT]

    @property
    def _is_asked(self) -> bool:
        """Whether the user's command is yet to be carried out."""
        return self.record.asked != self.command

    def _job(self) -> Job:
        """Make the next job.

        The command's settings apply once, or they would undo a later resume's.
        """
        job, begun = self.order.job, (self.run / CHECKPOINT).exists()
        changes: dict[str, object] = {"resume": begun or job.resume, "gated": True}
        if begun and not self._is_asked:
            method = str(job.values.get("method", ""))  # a plug-in's code goes along
            values = {"method": method} if is_plugin(method) else {}
            changes |= {"values": values, "preset": None}
        return job.model_copy(update=changes)

    def _settings(self) -> Settings:
        """Return the next job's settings. They are read again after each resume."""
        path = self.run / CHECKPOINT
        version = path.exists() and path.stat().st_mtime_ns, self._is_asked
        if not self._known or self._known[0] != version:
            state = stored_state(self.run)
            self._members = {*state.members} if state else set()
            self._known = version, self._job().check(simulated=not self.server)
        return self._known[1]

    def _check(self) -> None:
        """Refuse a command that no change at a site could mend."""
        if not self._job().resume:
            with self.order.job.locked():  # which refuses a folder that is not empty
                pass
        sites = self._settings().data.sites
        if not (self.server or sites):
            raise UserError("--watch: a benchmark never changes; set data.sites")
        if sites and self.run.is_relative_to(sites):
            raise UserError("--out: it lies inside data.sites; choose another")

    def _waited(self, what: str, waiting: bool) -> float:
        """Count the seconds for which something has been the case, if it is."""
        if not waiting:
            self._since.pop(what, None)
            return -math.inf
        now = time.monotonic()
        return now - self._since.setdefault(what, now)

    def _warn_of_untold(self, look: Look) -> None:
        for name in sorted(look.marks.keys() - self._untold):
            if look.marks[name] == UNTOLD:
                self._untold.add(name)
                log.warning(
                    "Warning: %s does not tell of its changes (see tell-changes and "
                    "epsilon in its policy), so they are learned with the next fit.",
                    printable(name),
                )

    def _fault(self, kind: Kind, text: str, sites: set[str] | None = None) -> None:
        """Tell of a fault, unless it has been told of since the last good outcome."""
        gist = re.sub(r"fedrnc-\w{8}\b|\b\d+\b(?= s\b)|\d{10,}", "", text)
        if gist not in (faults := self.record.faults):
            self._report(kind, text, sites, faults=[*faults, gist][-MOST_FAULTS:])

    def _report(
        self,
        kind: Kind,
        text: str,
        sites: set[str] | None = None,
        faults: list[str] | None = None,
        **facts: Any,
    ) -> None:
        names = sorted(name for name in sites or () if not name.startswith(OWN))
        outcome = Outcome(kind=kind, run=self.run, text=text, sites=names, **facts)
        self.record.last, self.record.told = outcome, False
        self.record.faults = faults or []
        self._save()
        self._tell_last()

    def _tell_last(self) -> None:
        if self.record.last and not self.record.told:
            self.tell(self.record.last)
            self.record.told = True
            self._save()

    def _say(self, doing: str) -> None:
        if doing != self.record.doing or not self._said:
            log.warning("%s", printable(f"{doing[0].upper()}{doing[1:]}."))
        self.record.doing, self._said = doing, True

    def _save(self) -> None:
        """Store the record, if the disk allows. A fit names a fault of the disk."""
        with suppress(OSError):
            self.record.save(self.run)


def _places(keys: list[str]) -> str:
    return abridged("the server's files" if k.startswith(OWN) else k for k in keys)
