"""The server's side of a secure sum: it passes sealed shares on, and sees a total.

A sum takes two exchanges, since its secrets are dealt while the last one is unmasked.
Once unmasking has been asked for, the sum is in the checkpoint: asking other sites the
same question again could give away the difference.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import Message, RecordDict
from pydantic import ValidationError

from fedrnc.base.errors import UserError
from fedrnc.base.names import natural
from fedrnc.maths import Records
from fedrnc.protocol import wire
from fedrnc.protocol.messages import Problem, SecureSumRequest, Summary
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.secure_sum import masks
from fedrnc.secure_sum.fixed_point import MASKED, NOISY_SIZE, Layout
from fedrnc.secure_sum.messages import (
    MAX_SITES,
    Answer,
    Deal,
    Invitation,
    Masked,
    Masking,
    Survivors,
    Terms,
    Unmasking,
)
from fedrnc.server.attempt import Attempt
from fedrnc.server.dispatcher import GONE
from fedrnc.server.roster import Roster
from fedrnc.strategies.interface.phase import CLOSING, Phase

ALONE = "a secure sum needs at least two sites"
UNFIT = "its part in the secure sum is missing or malformed"


@dataclass(frozen=True)
class Dealt:
    """A sum whose secrets have been shared. It is used once, and never stored."""

    terms: Terms
    deals: dict[str, Deal]


class SecureSum:
    """Each step notes in `attempt.left_out` why a site did not take it."""

    attempt: Attempt
    phase: Phase

    def __init__(
        self, checkpoint: Checkpoint, roster: Roster, save: Callable[[Checkpoint], None]
    ) -> None:
        self.checkpoint, self.progress = checkpoint, checkpoint.progress
        self.roster, self.dispatcher, self.save = roster, roster.dispatcher, save
        self.noisy = self.progress.settings.privacy.epsilon is not None
        self._ahead: Dealt | None = None

    def take(
        self,
        attempt: Attempt,
        phase: Phase,
        order: Callable[[str, Masking], RecordDict],
        needed: int,
        upcoming: Collection[str],
    ) -> Records | None:
        """The totals of at least `needed` sites, or None if there are none yet.

        `upcoming` are the sites that the next round is likely to have.
        """
        self.attempt, self.phase = attempt, phase
        sites, held = [*attempt.asked.values()], self.progress.unmasking
        if (
            held
            and len({*held.survivors} & {*self.progress.active()})
            < held.terms.threshold
            and not self.noisy
        ):
            self.abandon()  # the sites that it needs have left for good
        while not self.progress.unmasking:
            invitation = self._invitation(sites, attempt.left_out)
            if not invitation or len(invitation.terms.sites) < needed:
                return None
            dealt, self._ahead = self._ahead, None
            if not dealt or [*dealt.deals] != invitation.terms.sites:
                answers = self._request(invitation.terms.sites, invitation=invitation)
                dealt = _dealt(invitation.terms, answers)
                attempt.left_out |= dict.fromkeys({*answers} - {*dealt.deals}, UNFIT)
            sites, least = [*dealt.deals], max(needed, dealt.terms.threshold)
            if len(sites) >= least:
                sites = self._collect(dealt, order, least)
        return self._open(self.progress.unmasking, upcoming)

    def abandon(self) -> None:
        """Give up a sum that too few sites will help to unmask."""
        self.progress.unmasking = None
        self.checkpoint.records.pop(MASKED, None)

    def _invitation(
        self, sites: Iterable[str], left_out: dict[str, str]
    ) -> Invitation | None:
        """New terms, for those of the sites that have as many peers as they want."""
        cards = {site: self.roster.cards[site] for site in sorted(sites, key=natural)}
        while few := [site for site in cards if cards[site].peers >= len(cards)]:
            for site in few:
                wanted = cards.pop(site).peers
                left_out[site] = Problem.POLICY_PEERS.value if wanted > 1 else ALONE
        if len(cards) > MAX_SITES:
            raise UserError(
                f"privacy.secure-sum: a round has {len(cards):,} sites, and the limit "
                f"is {MAX_SITES}"
            )
        if not cards:
            return None
        least = 1 + max(len(cards) // 2, *(card.peers for card in cards.values()))
        if self.noisy:  # each site adds a part of the noise
            least = len(cards)
        terms = Terms(session=secrets.token_hex(8), sites=[*cards], threshold=least)
        return Invitation(terms=terms, cards=cards)

    def _collect(
        self, dealt: Dealt, order: Callable[[str, Masking], RecordDict], least: int
    ) -> list[str]:
        """Add up the masked replies, and keep the total if enough sites are in it."""
        terms, deals, members = dealt.terms, dealt.deals, self.progress.members
        size = (
            NOISY_SIZE if self.noisy else max(1, *(members[s].samples for s in deals))
        )
        layout, like = self._layout(terms, size)
        total = np.zeros(layout.length(like), np.uint64)
        weights, question, survivors = self.attempt.weights(deals), b"", []

        def content(site: str) -> RecordDict:
            nonlocal question
            others = {s: (d.key, d.boxes[site]) for s, d in deals.items() if s != site}
            masking = Masking(
                session=terms.session, dealt=others, size=size, weight=weights[site]
            )
            made = order(site, masking)
            question = question or wire.question(made)
            return made

        for site, reply in self._exchange(deals, "train", content):
            try:
                if wire.read_header(reply, Masked).layout != layout.digest(like):
                    raise wire.NoAnswerError("it holds other records than declared")
                records = wire.read_checked(reply.content, {MASKED: {"words": total}})
            except wire.NoAnswerError as reason:
                self.attempt.left_out[site] = str(reason)
            else:
                total += records[MASKED]["words"]
                survivors.append(site)
        if len(survivors) >= least:
            self.checkpoint.records[MASKED] = {"words": total}
            self.progress.unmasking = Unmasking(
                terms=terms,
                size=size,
                question=layout.binding(like, question),
                keys={site: deal.key for site, deal in deals.items()},
                survivors=survivors,
                left_out=self.attempt.left_out,
            )
            self.save(self.checkpoint)
        return survivors

    def _open(self, held: Unmasking, upcoming: Collection[str]) -> Records | None:
        """Have the survivors unmask the total, and the next round's sites deal."""
        self.attempt.left_out = dict(held.left_out)
        terms, survivors = held.terms, held.survivors
        named = Survivors(session=terms.session, sites=survivors)
        if len(survivors) < len(held.keys):
            answers = self._request(survivors, confirm=named)
            signatures = {s: a.signature for s, a in answers.items() if a.signature}
            if len(signatures) < terms.threshold:
                return None
            named = named.model_copy(update={"signatures": signatures})

        invitation = self._invitation({*upcoming} & {*self.attempt.nodes}, {})
        invited = invitation.terms.sites if invitation else []
        answers = self._request(
            dict.fromkeys([*survivors, *invited]),
            unmask=lambda site: named if site in survivors else None,
            invitation=lambda site: invitation if site in invited else None,
        )
        self._ahead = _dealt(invitation.terms, answers) if invitation else None
        shares = {
            site: answer.shares
            for site, answer in answers.items()
            if site in survivors and answer.shares and {*answer.shares} == {*held.keys}
        }
        if len(shares) < terms.threshold:
            return None
        total = self.checkpoint.records[MASKED]["words"]
        self.abandon()
        layout, like = self._layout(terms, held.size)
        try:
            words = masks.unmasked(total, held, shares)
            sums, summary = layout.totals(words, like)
            self.attempt.left_out = dict(held.left_out)
            self.attempt.accept_pooled(survivors, summary, [*held.keys])
        except (wire.NoAnswerError, ValidationError, ValueError) as error:
            self.save(self.checkpoint)
            raise UserError(
                "privacy.secure-sum: the total is impossible, so a site is broken or "
                "lies; the server cannot tell which"
            ) from error
        return sums

    def _layout(self, terms: Terms, size: int) -> tuple[Layout, Records]:
        """With it, arrays in the shapes of a site's."""
        progress, records = self.progress, self.checkpoint.records
        sums = self.phase.sums
        tested = self.phase is CLOSING and progress.own_data
        layout = Layout(
            sums,
            records["weights"],
            len(terms.sites),
            size,
            len(progress.classes),
            tested,
        )
        templates = {name: template(records) for name, template in sums.items()}
        return layout, layout.parts(templates, Summary())

    def _request(self, sites: Collection[str], **parts: Any) -> dict[str, Answer]:
        """The answers to a request, whose parts may be functions of the site."""

        def content(site: str) -> RecordDict:
            own = {
                k: part(site) if callable(part) else part for k, part in parts.items()
            }
            return wire.content(
                SecureSumRequest(**dict(self.roster.greeting), **own), {}
            )

        answers = {}
        for site, reply in self._exchange(sites, "query.secure", content):
            try:
                answers[site] = wire.read_header(reply, Answer)
            except wire.NoAnswerError as reason:
                self.attempt.left_out[site] = str(reason)
        return answers

    def _exchange(
        self, sites: Collection[str], kind: str, content: Callable[[str], RecordDict]
    ) -> Iterator[tuple[str, Message]]:
        nodes = self.attempt.nodes
        self.attempt.left_out |= {site: GONE for site in sites if site not in nodes}
        present = [site for site in sites if site in nodes]
        messages = (
            self.dispatcher.message(nodes[s], kind, content(s)) for s in present
        )
        return zip(present, self.dispatcher.exchange(messages), strict=True)


def _dealt(terms: Terms, answers: Mapping[str, Answer]) -> Dealt:
    deals = {site: answers[site].deal for site in terms.sites if site in answers}
    sound = {s: d for s, d in deals.items() if d and {s, *d.boxes} == {*terms.sites}}
    return Dealt(terms, sound)
