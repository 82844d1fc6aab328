"""Who answered one attempt at a round, and whether the answers are sound."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from flwr.app import Message

from fedrnc.maths import Records
from fedrnc.maths.averaging import within_share
from fedrnc.maths.intervals import IMAGES
from fedrnc.protocol import wire
from fedrnc.protocol.messages import (
    Doubts,
    Habits,
    Hardware,
    NoAnswerError,
    Reply,
    Silence,
    Summary,
)
from fedrnc.runs.log import Round
from fedrnc.runs.state import RunState
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.sums import Totals, downweighted


@dataclass(frozen=True)
class RoundPlan:
    """What the server means to do in one round."""

    phase: Phase
    index: int  # within the phase, from 0
    sites: list[str]
    needed: int  # with fewer replies, the round is void
    sigma: float  # of a privacy budget's noise


class Attempt:
    """One attempt at a round: who was asked, accepted or left out.

    Nothing is entered in the run's state until the attempt is committed.
    """

    def __init__(self, state: RunState, plan: RoundPlan, nodes: dict[str, int]) -> None:
        self.state, self.plan, self.nodes = state, plan, nodes
        self.asked = {nodes[site]: site for site in plan.sites if site in nodes}
        self.left_out: dict[str, str] = {
            site: Silence.GONE.value for site in plan.sites if site not in nodes
        }
        self.accepted: dict[str, Summary] = {}
        self.pooled: Summary | None = None  # all that a secure sum tells of them
        self.totals: Totals | None = None

    def check(self, replies: Iterable[Message], held: Records) -> Iterator[Reply]:
        """Pass on the sound replies, and note why the others are left out."""
        phase, sigma = self.plan.phase, self.plan.sigma
        expected = {name: template(held) for name, template in phase.sends.items()}
        for message in replies:
            site = self.asked[message.metadata.src_node_id]
            owned = self.state.members[site].samples
            try:
                summary = wire.read_header(message, Summary)
                self._check_counts(summary, owned)
                records = wire.read_checked(message.content, expected, phase.ragged)
                for name, declared in phase.sums.items():
                    if not declared.allows(
                        records[name], summary.samples, owned, sigma
                    ):
                        raise NoAnswerError(f"its {name} are out of bounds")
            except NoAnswerError as reason:
                self.left_out[site] = str(reason)
            else:
                self.accepted[site] = summary
                yield Reply(records, summary, site)

    def capped(self, replies: Iterator[Reply]) -> Iterator[Reply]:
        """Hold each site to `federation.max-share`, for which all must have replied."""
        if self.state.settings.federation.max_share == 1:
            return replies
        whole, phase = [*replies], self.plan.phase
        claims = {reply.site: reply.summary.samples for reply in whole}
        bounded = any(how.bound for how in phase.sums.values())  # by what a site owns
        weights = self.weights(claims) if bounded else self._weights(claims)
        return (downweighted(reply, phase.sums, weights[reply.site]) for reply in whole)

    def weights(self, sites: Iterable[str]) -> dict[str, float]:
        """What a sample counts for at each site, by the sizes that they announced."""
        return self._weights({s: self.state.members[s].samples for s in sites})

    def _weights(self, sizes: dict[str, int]) -> dict[str, float]:
        share = self.state.settings.federation.max_share
        factors = within_share(np.array([*sizes.values()]), share)
        return dict(zip(sizes, factors.tolist(), strict=True))

    def accept_pooled(
        self, sites: Collection[str], summary: Summary, asked: Iterable[str]
    ) -> None:
        """Take these of the `asked` sites on the strength of their summed counts."""
        owned, weights = self.state.members, self.weights(asked)
        self._check_counts(summary, sum(owned[site].samples for site in sites))
        if summary.samples > sum(weights[s] * owned[s].samples for s in sites) + 0.5:
            raise NoAnswerError("it claims more than its share")
        self.accepted, self.pooled = dict.fromkeys(sites, Summary()), summary

    @property
    def _summaries(self) -> list[Summary]:
        return [self.pooled] if self.pooled else [*self.accepted.values()]

    def _check_counts(self, summary: Summary, owned: int) -> None:
        labels = summary.labels.model_dump().values() if summary.labels else ()
        tested = sum(total for _, total in summary.held_out)
        lengths = {len(summary.held_out), len(summary.tally)}
        if lengths not in ({0}, {len(self.state.classes.names)}):
            raise NoAnswerError("its test counts do not fit the classes")
        pairs = [*summary.confusions, *(summary.habits or Habits()).misfiled]
        named = [*summary.lost, *(c for pair in pairs for c in pair[:2])]
        if any(index >= len(self.state.classes.names) for index in named):
            raise NoAnswerError("the classes that it names are not among the classes")
        # Only a method that refits counts the unlabelled among a site's samples.
        kinds = (summary.doubts or Doubts()).model_dump(exclude={"unlabelled"})
        doubts = sum(kinds.values())
        misses = sum(count for *_, count in summary.confusions)
        images = [row[IMAGES] for row in summary.tally]
        checks = summary.checks.model_dump().values() if summary.checks else ()
        if (
            min(images, default=0) < 0
            or max(0.99 * sum(images) - 1, *checks, 0) > owned
        ):
            raise NoAnswerError("it counts more samples than it has")
        too_right = any(right > total for right, total in summary.held_out)
        if too_right or max(summary.samples, tested, doubts, misses, *labels) > owned:
            raise NoAnswerError("it counts more samples than it has")

    def lost_classes(self) -> list[str]:
        """The classes of which every site that has them trusts next to no image."""
        state, holders = self.state, Counter[int]()
        lost = Counter(index for summary in self._summaries for index in summary.lost)
        for site in self.accepted if lost else ():
            holders.update({*state.rows_of(state.members[site].reached).tolist()})
        return [state.classes.names[i] for i in sorted(lost) if lost[i] >= holders[i]]

    def commit(self, seconds: float, hardware: Mapping[str, Hardware]) -> None:
        """Enter the round in the run's state."""
        state, summaries = self.state, self._summaries
        for site, summary in self.accepted.items():
            state.members[site].record_reply(state.step, summary, hardware.get(site))
        samples = sum(summary.samples for summary in summaries)
        losses = [
            s.loss * (s.samples / samples)
            for s in summaries
            if s.loss is not None and s.samples
        ]
        line = Round(
            step=state.step,
            task=state.task + 1,
            phase=self.plan.phase.name,
            round=self.plan.index + 1,
            sites=len(self.accepted),
            left_out=self.left_out,
            samples=samples,
            loss=sum(losses) if losses else None,
            work=sum(summary.work for summary in summaries),
            seconds=round(seconds, 3),
        )
        state.history.add_round(line, self.pooled)
