"""How a round's replies become its totals: in the clear, or by a secure sum."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from pydantic import ValidationError

from fedrnc.base.errors import UserError
from fedrnc.maths import Records
from fedrnc.privacy.noise import total_noise
from fedrnc.protocol import wire
from fedrnc.protocol.messages import (
    NoAnswerError,
    SecureSumRequest,
    Silence,
    Summary,
    TrainRequest,
)
from fedrnc.runs.budget import budget_of
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.secure_sum import masks
from fedrnc.secure_sum.fixed_point import MASKED, NOISY_SIZE, Layout
from fedrnc.secure_sum.messages import Answer, Masked, Masking, Terms, Unmasking
from fedrnc.secure_sum.server import Coordinator, Dealt
from fedrnc.server.attempt import Attempt
from fedrnc.server.roster import Roster
from fedrnc.strategies.catalogue import seeded_for
from fedrnc.strategies.interface.phase import CLOSING
from fedrnc.strategies.interface.sums import Totals, add_up

Upcoming = Callable[[], list[str]]
"""Guesses the next round's sites."""


@dataclass(frozen=True)
class Exchange:
    """One request to each site of a round, and what becomes of the replies."""

    requests: Callable[[ArrayRecord], Iterator[Message]]  # given the packed weights
    add_up: Callable[[Iterable[Message]], None]


class Aggregator(ABC):
    """Takes an attempt through its exchanges, and leaves the totals in it."""

    def __init__(self, checkpoint: Checkpoint, roster: Roster) -> None:
        self.state, self.records = checkpoint.state, checkpoint.records
        self.roster, self.dispatcher = roster, roster.dispatcher

    @abstractmethod
    def exchanges(self, attempt: Attempt, upcoming: Upcoming) -> Iterator[Exchange]:
        """Yield each exchange, once the one before it is done."""

    def abandon(self) -> None:  # noqa: B027
        """Drop whatever is held for the round."""

    def _shared(self, attempt: Attempt, weights: ArrayRecord) -> dict[str, ArrayRecord]:
        names = (name for name in attempt.plan.phase.receives if name in self.records)
        extras = {name: self.records[name] for name in names}
        return {"weights": weights, **wire.array_records(extras)}

    def _request(
        self,
        attempt: Attempt,
        site: str,
        records: dict[str, ArrayRecord],
        masking: Masking | None = None,
    ) -> Message:
        state, plan = self.state, attempt.plan
        request = TrainRequest(
            **dict(self.roster.request),
            fit_number=state.position.fit_number,
            step=state.step,
            last_step=state.members[site].last_step,
            task=state.task,
            due=state.members[site].due,
            phase=plan.phase.name,
            round=plan.index,
            classes=state.classes.names,
            sigma=plan.sigma,
            masking=masking,
            summands=max(len(attempt.asked), 1),
            baselines=[*state.position.baselines] if plan.phase is CLOSING else [],
        )
        content = wire.content(request, records)
        return self.dispatcher.message(attempt.nodes[site], "train", content)


class Plain(Aggregator):
    """Adds up replies in the clear. The server sees each, and checks it."""

    def exchanges(self, attempt: Attempt, upcoming: Upcoming) -> Iterator[Exchange]:
        yield Exchange(partial(self._requests, attempt), partial(self._add_up, attempt))

    def _requests(self, attempt: Attempt, weights: ArrayRecord) -> Iterator[Message]:
        shared, addressed = self._shared(attempt, weights), attempt.plan.phase.addressed
        for site in attempt.asked.values():
            own: Records = {}
            if addressed:
                with seeded_for(self.state.settings, "server", self.state.step):
                    own = addressed(self.records, site)
            yield self._request(attempt, site, shared | wire.array_records(own))

    def _add_up(self, attempt: Attempt, replies: Iterable[Message]) -> None:
        sound = attempt.capped(attempt.check(replies, self.records))
        totals = add_up(attempt.plan.phase.sends, self.records, sound)
        noise = attempt.plan.sigma * total_noise(len(attempt.accepted), secure=False)
        attempt.totals = replace(totals, classes=self.state.classes.names, noise=noise)


class Secure(Aggregator):
    """Adds up by a secure sum. The server sees only masked replies, and their total.

    Once unmasking has been asked for, the sum is in the checkpoint: asking other sites
    the same question again could give away the difference.
    """

    def __init__(
        self, checkpoint: Checkpoint, roster: Roster, save: Callable[[], None]
    ) -> None:
        super().__init__(checkpoint, roster)
        self.checkpoint, self.save = checkpoint, save
        self.noisy = not budget_of(self.state).may_repeat  # each site adds a part
        self.coordinator = Coordinator(roster.cards, needs_all=self.noisy)

    def exchanges(self, attempt: Attempt, upcoming: Upcoming) -> Iterator[Exchange]:
        pending, ask = self.state.pending, partial(self._ask, attempt)
        if (held := pending.unmasking) and not self.noisy:
            active = {*held.survivors} & {*self.state.active()}
            if len(active) < held.terms.threshold:
                self.abandon()  # the sites that it needs have left for good
        sites, needed = [*attempt.asked.values()], attempt.plan.needed
        while not pending.unmasking:
            dealt = self.coordinator.deal(ask, sites, needed, attempt.left_out)
            if dealt is None:
                return
            if len(dealt.deals) >= max(needed, dealt.terms.threshold):
                yield self._masked_exchange(attempt, dealt)
            sites = [site for site in dealt.deals if site not in attempt.left_out]
        self._unmask(attempt, pending.unmasking, upcoming)

    def abandon(self) -> None:
        self.checkpoint.drop_pending_sum()

    def _masked_exchange(self, attempt: Attempt, dealt: Dealt) -> Exchange:
        """Make the exchange that asks for masked replies, and adds them up.

        It holds the masked total in the checkpoint, if enough sites are in it.
        """
        terms, deals, members = dealt.terms, dealt.deals, self.state.members
        largest = max(1, *(members[site].samples for site in deals))
        size = NOISY_SIZE if self.noisy else largest
        layout, like = self._layout(attempt, terms, size)
        shares, asked = attempt.weights(deals), list[RecordDict]()

        def requests(weights: ArrayRecord) -> Iterator[Message]:
            shared = self._shared(attempt, weights)
            for site in deals:
                masking = dealt.masking(site, size, shares[site])
                message = self._request(attempt, site, shared, masking)
                asked[:] = [message.content]
                yield message

        def add_up(replies: Iterable[Message]) -> None:
            total, survivors = np.zeros(layout.length(like), np.uint64), []
            for site, reply in zip(deals, replies, strict=True):
                try:
                    if wire.read_header(reply, Masked).layout != layout.digest(like):
                        raise NoAnswerError("it holds other records than declared")
                    sent = wire.read_checked(reply.content, {MASKED: {"words": total}})
                except NoAnswerError as reason:
                    attempt.left_out[site] = str(reason)
                else:
                    total += sent[MASKED]["words"]
                    survivors.append(site)
            if len(survivors) >= max(attempt.plan.needed, terms.threshold):
                self.records[MASKED] = {"words": total}
                held = Unmasking(
                    terms=terms,
                    size=size,
                    question=layout.binding(like, wire.question(asked[0])),
                    keys={site: deal.key for site, deal in deals.items()},
                    survivors=survivors,
                    left_out=attempt.left_out,
                )
                self.state.pending.hold(held)
                self.save()

        return Exchange(requests, add_up)

    def _unmask(self, attempt: Attempt, held: Unmasking, upcoming: Upcoming) -> None:
        attempt.left_out = dict(held.left_out)
        ask, present = partial(self._ask, attempt), {*upcoming()} & {*attempt.nodes}
        if (shares := self.coordinator.gather_shares(ask, held, present)) is None:
            return
        total = self.records[MASKED]["words"]
        self.abandon()
        layout, like = self._layout(attempt, held.terms, held.size)
        attempt.left_out = dict(held.left_out)
        try:
            sums, summary = layout.totals(masks.unmasked(total, held, shares), like)
            attempt.accept_pooled(held.survivors, summary, [*held.keys])
        except (NoAnswerError, ValidationError, ValueError) as error:
            self.save()
            raise UserError(
                "privacy.secure-sum: the total is impossible, so a site is broken or "
                "lies; the server cannot tell which"
            ) from error
        classes = self.state.classes.names
        noise = attempt.plan.sigma * total_noise(len(held.survivors), secure=True)
        attempt.totals = Totals(sums, summary.samples, [], classes, noise)

    def _layout(
        self, attempt: Attempt, terms: Terms, size: int
    ) -> tuple[Layout, Records]:
        """Return the words' layout, and arrays in the shapes of a site's."""
        state, phase = self.state, attempt.plan.phase
        layout = Layout(
            phase.sums,
            self.records["weights"],
            len(terms.sites),
            size,
            len(state.classes.names),
            tested=phase is CLOSING and state.own_data,
        )
        templates = {name: how(self.records) for name, how in phase.sums.items()}
        return layout, layout.parts(templates, Summary())

    def _ask(
        self, attempt: Attempt, requests: Mapping[str, dict[str, Any]]
    ) -> dict[str, Answer]:
        nodes, shared, answers = attempt.nodes, dict(self.roster.request), {}
        attempt.left_out |= {s: Silence.GONE.value for s in requests if s not in nodes}
        present = [site for site in requests if site in nodes]
        messages = (
            self.dispatcher.message(
                nodes[site],
                "query.secure",
                wire.content(SecureSumRequest(**shared, **requests[site]), {}),
            )
            for site in present
        )
        replies = self.dispatcher.exchange(messages)
        for site, reply in zip(present, replies, strict=True):
            try:
                answers[site] = wire.read_header(reply, Answer)
            except NoAnswerError as reason:
                attempt.left_out[site] = str(reason)
        return answers


def aggregator_for(
    checkpoint: Checkpoint, roster: Roster, save: Callable[[], None]
) -> Aggregator:
    """Choose by the run's settings."""
    if checkpoint.state.settings.privacy.secure_sum:
        return Secure(checkpoint, roster, save)
    return Plain(checkpoint, roster)
