"""What the server expects of a site's data: a benchmark's shard, or its own folder."""

from dataclasses import dataclass

from fedrnc.protocol.messages import JoinReply, NoAnswerError
from fedrnc.runs.parts import Member
from fedrnc.runs.state import RunState
from fedrnc.settings.values import values_of
from fedrnc.storage.migrations.settings import unmarked


@dataclass
class Benchmark:
    """Shards that were split by one recipe, and never change."""

    state: RunState
    may_change = False

    def check(self, site: JoinReply) -> None:
        """Refuse a site whose data cannot be in this run."""
        if not site.recipe:
            raise _mixed(site)
        ours = values_of(self.state.settings)
        ours["data.bits"] = unmarked(ours["data.bits"])
        for key, value in site.recipe.items():
            if key not in ours:
                raise NoAnswerError(f"{site.name} has a shard of another version")
            known = self.state.sites.recipe.get(key)
            wanted = known if ours[key] is None else ours[key]
            if key != "tasks" and wanted not in (None, value):
                raise NoAnswerError(
                    f"{site.name} has a shard that was split with {key}={value}, "
                    f"but the run has {wanted}"
                )

    def continues(self, site: JoinReply, member: Member) -> bool:
        """Whether the site still has the tasks that the federation has reached."""
        return site.tasks[: member.due] == member.reached

    def resume(self) -> None:
        """Prepare a stored run to go on. Shards need nothing."""


@dataclass
class OwnData:
    """Folders that their owners may change at any time."""

    state: RunState
    may_change = True

    def check(self, site: JoinReply) -> None:
        """Refuse a site whose data cannot be in this run."""
        if site.recipe:
            raise _mixed(site)

    def continues(self, site: JoinReply, member: Member) -> bool:
        """Whether the site has as many tasks as before, within the known classes."""
        reached = site.tasks[: member.due]
        known = bool((self.state.rows_of(reached) >= 0).all())
        return known and len(reached) == member.due

    def resume(self) -> None:
        """Count as new again the tasks of sites that were away for all of them."""
        position = self.state.position
        everyone_asked = self.state.settings.federation.per_round is None
        # With a cohort, a change of its sites reopens the task anyway.
        if everyone_asked and position.cohort is None and not position.in_task:
            for member in self.state.members.values():
                member.rewind()


DataKind = Benchmark | OwnData


def data_kind_of(state: RunState, joining: JoinReply | None = None) -> DataKind:
    """Choose own data or a benchmark. The first site to join decides."""
    own = not joining.recipe if joining and not state.members else state.own_data
    return OwnData(state) if own else Benchmark(state)


def _mixed(site: JoinReply) -> NoAnswerError:
    return NoAnswerError(
        f"{site.name}: benchmark shards and own folders cannot share a run"
    )
