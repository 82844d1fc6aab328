"""The server's side of a secure sum: it passes sealed shares on, and sees a total.

A sum takes two exchanges, since its secrets are dealt while the last one is unmasked.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fedrnc.base.errors import UserError
from fedrnc.base.names import natural
from fedrnc.protocol.messages import Problem
from fedrnc.secure_sum.messages import (
    MAX_SITES,
    Answer,
    Card,
    Deal,
    Invitation,
    Masking,
    Survivors,
    Terms,
    Unmasking,
    least_threshold,
)

ALONE = "a secure sum needs at least two sites"
UNFIT = "its part in the secure sum is missing or malformed"

Ask = Callable[[Mapping[str, dict[str, Any]]], dict[str, Answer]]
"""From the fields of each site's `SecureSumRequest`, the answers that came."""


@dataclass(frozen=True)
class Dealt:
    """A sum whose secrets have been shared. It is used once, and never stored."""

    terms: Terms
    deals: dict[str, Deal]

    def masking(self, site: str, size: int, weight: float) -> Masking:
        """Gather what the other sites have dealt to this one."""
        others = {s: (d.key, d.boxes[site]) for s, d in self.deals.items() if s != site}
        return Masking(
            session=self.terms.session, dealt=others, size=size, weight=weight
        )


class Coordinator:
    """Leads the sites through the protocol. `cards` may grow while it does.

    With `needs_all`, a sum cannot be unmasked without every site.
    """

    def __init__(self, cards: Mapping[str, Card], needs_all: bool) -> None:
        self.cards, self.needs_all = cards, needs_all
        self._ahead: Dealt | None = None

    def deal(
        self, ask: Ask, sites: Iterable[str], needed: int, left_out: dict[str, str]
    ) -> Dealt | None:
        """Have the sites share their secrets, and note why any is left out."""
        invitation = self._invitation(sites, left_out)
        if not invitation or len(invited := invitation.terms.sites) < needed:
            return None
        dealt, self._ahead = self._ahead, None
        if not dealt or [*dealt.deals] != invited:
            answers = ask({site: {"invitation": invitation} for site in invited})
            dealt = _dealt(invitation.terms, answers)
            left_out |= dict.fromkeys({*answers} - {*dealt.deals}, UNFIT)
        return dealt

    def gather_shares(
        self, ask: Ask, held: Unmasking, upcoming: Collection[str]
    ) -> dict[str, dict[str, bytes]] | None:
        """Get enough shares to unmask a total, while the `upcoming` sites deal."""
        terms, survivors = held.terms, held.survivors
        named = Survivors(session=terms.session, sites=survivors)
        if len(survivors) < len(held.keys):
            answers = ask({site: {"confirm": named} for site in survivors})
            signatures = {s: a.signature for s, a in answers.items() if a.signature}
            if len(signatures) < terms.threshold:
                return None
            named = named.model_copy(update={"signatures": signatures})

        requests: dict[str, dict[str, Any]] = {s: {"unmask": named} for s in survivors}
        invitation = self._invitation(upcoming, {})
        for site in invitation.terms.sites if invitation else ():
            requests.setdefault(site, {})["invitation"] = invitation
        answers = ask(requests)
        self._ahead = _dealt(invitation.terms, answers) if invitation else None
        shares = {
            site: answer.shares
            for site, answer in answers.items()
            if site in survivors and answer.shares and {*answer.shares} == {*held.keys}
        }
        return shares if len(shares) >= terms.threshold else None

    def _invitation(
        self, sites: Iterable[str], left_out: dict[str, str]
    ) -> Invitation | None:
        """Make terms for those of the sites that have as many peers as they want."""
        cards = {site: self.cards[site] for site in sorted(sites, key=natural)}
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
        peers = max(card.peers for card in cards.values())
        least = max(least_threshold(len(cards)), peers + 1)
        if self.needs_all:
            least = len(cards)
        terms = Terms(session=secrets.token_hex(8), sites=[*cards], threshold=least)
        return Invitation(terms=terms, cards=cards)


def _dealt(terms: Terms, answers: Mapping[str, Answer]) -> Dealt:
    deals = {site: answers[site].deal for site in terms.sites if site in answers}
    sound = {s: d for s, d in deals.items() if d and {s, *d.boxes} == {*terms.sites}}
    return Dealt(terms, sound)
