"""How a run follows a change of its sites or classes: incrementally, or by a refit."""

import shlex
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, loose
from fedrnc.protocol.messages import JoinReply, NoAnswerError, Problem
from fedrnc.runs.budget import budget_of
from fedrnc.runs.data_kinds import DataKind, data_kind_of
from fedrnc.runs.parts import Member
from fedrnc.runs.state import RunState
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Settings
from fedrnc.strategies.catalogue import refits


@dataclass
class Lifecycle(ABC):
    """The server's side of a run's changes. `site.client.lifecycle` has a site's."""

    state: RunState

    def admit(self, site: JoinReply) -> None:
        """Enter a site with the data that it has now, or raise a NoAnswerError."""
        data = data_kind_of(self.state, site)
        data.check(site)
        self._follow_site(site, self.state.members.get(site.name, Member()), data)
        self.state.sites.enter(site)

    def check_folders(self, present: Collection[str]) -> None:
        """Stop a simulation if a site that takes part is not among these folders."""
        if gone := sorted(self.state.active().keys() - present):
            without = ",".join(sorted({*self.state.settings.federation.removed, *gone}))
            raise UserError(
                f"data.sites: the folder of {abridged(gone)} is gone. If a disk is "
                "away, bring it back. To go on without it and erase nothing, add "
                f"--set {shlex.quote(f'federation.without={without}')}; to erase it, "
                + self._how_to_erase(gone)
            )

    def begin_task(self) -> None:
        """Open the next task, unless there is no class to learn."""
        self.state.begin_task()
        if not (self.state.classes.names or self._can_wait_for_classes()):
            raise UserError(
                "the first task has no class left; check classes.drop and the decisions"
            )

    @abstractmethod
    def redo_task(self) -> None:
        """Have the last task learned again."""

    @abstractmethod
    def follow_settings(self, before: Settings) -> None:
        """Follow a resume's changes to the classes' names and to the sites."""

    @abstractmethod
    def check_forgetting(self, sites: Collection[str]) -> None:
        """Refuse to forget these members, if their influence cannot be taken out."""

    @abstractmethod
    def _how_to_erase(self, sites: Collection[str]) -> str:
        """Say how the operator erases what the run's folder has of these sites."""

    def _follow_site(self, site: JoinReply, member: Member, data: DataKind) -> None:
        if not data.continues(site, member):
            raise NoAnswerError(f"{site.name} has other data than it began with")

    def _can_wait_for_classes(self) -> bool:
        return False


class Incremental(Lifecycle):
    """Follows changes as further tasks. The model keeps what it has learned."""

    def redo_task(self) -> None:
        self.state.reopen_last_task()

    def follow_settings(self, before: Settings) -> None:
        if self.state.settings.classes != before.classes:
            self._rename(Naming(before), Naming(self.state.settings))

    def check_forgetting(self, sites: Collection[str]) -> None:
        if self.state.history.rounds:
            raise UserError(
                f"federation.forget: {self.state.settings.method} cannot take back "
                f"what it has learned from {abridged(sites)}; start a new run with "
                "this setting and delete this one, or use the preset photos, which can"
            )

    def _how_to_erase(self, sites: Collection[str]) -> str:
        return "also run `fedrnc forget RUN/sites/NAME TASK...`"

    def _rename(self, old: Naming, new: Naming) -> None:
        """Name a trained head's rows anew. They cannot be joined, parted or dropped."""
        state = self.state
        key = loose if state.merges_case else str
        tasks = (task for member in state.members.values() for task in member.reached)
        pairs = {(key(old(name)), new(name)) for task in tasks for name in task.classes}
        links = {(before, key(after)) for before, after in pairs}
        sides = zip(*links, strict=True)
        one_to_one = all(len({*side}) == len(links) for side in sides)
        if not one_to_one or any(bool(a) != bool(b) for a, b in links):
            raise UserError(
                f"classes: {state.settings.method} can rename a class that it has "
                "learned, but not merge, part, drop or restore one; start a new run "
                "with these settings, or use the preset photos, which can"
            )
        ruled = {key(n) for pair in old.rules.rename + new.rules.rename for n in pair}
        names = {before: after for before, after in sorted(pairs) if before in ruled}

        def renamed(name: str) -> str:
            return names.get(key(name), name)

        state.classes.rename(renamed)
        state.history.rename(renamed)


class Refit(Lifecycle):
    """Follows any change by a new fit: the model is a function of what sites hold."""

    def redo_task(self) -> None:
        self.state.position.mark_stale()

    def follow_settings(self, before: Settings) -> None:
        now = self.state.settings
        same_sites = now.federation.removed == before.federation.removed
        if now.classes != before.classes:
            self._carry_scores_over(Naming(before), Naming(now))
        if not same_sites or now.classes != before.classes:
            self._outdate()

    def _carry_scores_over(self, old: Naming, new: Naming) -> None:
        """Keep each class's history under its new name. Merged ones get their mean."""
        state, names = self.state, set[str]()
        for task, score in enumerate(state.history.scores):
            for member in state.members.values():
                names.update(*(one.classes for one in member.tasks[task : task + 1]))
            had = {old.key(name): value for name, value in score.accuracy.items()}
            parts = defaultdict[str, set[str]](set)
            for name in sorted(names):
                if new(name) and old.key(old(name)) in had:
                    parts[new(name)].add(old.key(old(name)))
            means = {c: fmean(had[part] for part in parts[c]) for c in parts}
            state.history.rescore(task, means)

    def check_forgetting(self, sites: Collection[str]) -> None:
        budget_of(self.state).check_left()  # while the model is still there

    def _how_to_erase(self, sites: Collection[str]) -> str:
        return "add --set " + shlex.quote(f"federation.forget={','.join(sites)}")

    def _follow_site(self, site: JoinReply, member: Member, data: DataKind) -> None:
        if member.due and not data.may_change:
            return super()._follow_site(site, member, data)
        state, position = self.state, self.state.position
        # A resume may have turned secure sums on, under which sizes are rounded.
        now, then = ([task.rounded() for task in one.tasks] for one in (site, member))
        same = (site.revision, now) == (member.revision, then)
        if same or site.name in state.settings.federation.removed:
            return None
        fitting = position.in_task and not position.stale and state.classes.names
        if fitting and not budget_of(state).may_repeat:
            raise NoAnswerError(
                f"{site.name} is new or has changed, and a fit that has spent of the "
                "budget cannot begin again; it can join a further fit"
            )
        return self._outdate()

    def _can_wait_for_classes(self) -> bool:
        members = self.state.active().values()
        return any(self.state.classes_of(member.tasks) for member in members)

    def _outdate(self) -> None:
        if self.state.classes.names:  # or nothing has been fitted yet
            self.state.position.mark_stale()


def images_gone(site: str) -> UserError:
    """The error that stops a run until a site's operator has said what happened."""
    return UserError(
        f"{site}: {Problem.IMAGES_GONE}. Its operator must bring them back, or run "
        "`fedrnc keep` or `fedrnc forget`, as `fedrnc status` there says; then resume. "
        "To go on without the site, name it in federation.without"
    )


def lifecycle_of(state: RunState) -> Lifecycle:
    """Choose a refit or incremental changes, by the run's method."""
    return Refit(state) if refits(state.settings.method) else Incremental(state)
