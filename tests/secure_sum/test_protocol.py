"""The secure sum itself, with a server that tries to get at one site's value."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrnc.protocol.messages import SiteError, Summary
from fedrnc.secure_sum import masks, shamir
from fedrnc.secure_sum.fixed_point import Layout
from fedrnc.secure_sum.messages import Invitation, Masking, Survivors, Terms, Unmasking
from fedrnc.secure_sum.party import Party, ProtocolError
from fedrnc.secure_sum.server import Coordinator
from fedrnc.strategies.interface.sums import Sum

QUESTION = b"the same for all"


class Server:
    def __init__(self, names="abcde", threshold=4):
        self.parties = {name: Party(name=name) for name in names}
        self.values = {n: np.arange(4, dtype="u8") + 10**i for i, n in enumerate(names)}
        self.terms = Terms(session="one", sites=[*names], threshold=threshold)
        cards = {name: party.card(1) for name, party in self.parties.items()}
        self.invitation = Invitation(terms=self.terms, cards=cards)
        self.deals = {n: p.deal(self.invitation) for n, p in self.parties.items()}

    def masking(self, name):
        others = {n: (d.key, d.boxes[name]) for n, d in self.deals.items() if n != name}
        return Masking(session="one", dealt=others, size=1, weight=1)

    def masked(self, name, question=QUESTION):
        return self.parties[name].mask(self.values[name], self.masking(name), question)

    def confirmed(self, survivors, signers=None):
        named = Survivors(session="one", sites=[*survivors])
        signatures = {n: self.parties[n].confirm(named) for n in signers or survivors}
        return named.model_copy(update={"signatures": signatures})

    def open(self, total, survivors, helpers):
        named = self.confirmed(survivors, helpers)
        self.shares = {name: self.parties[name].unmask(named) for name in helpers}
        held = Unmasking(
            terms=self.terms,
            size=1,
            question=QUESTION,
            keys={name: deal.key for name, deal in self.deals.items()},
            survivors=[*survivors],
            left_out={},
        )
        return masks.unmasked(total, held, self.shares)


@given(st.permutations("abcdefg"), st.integers(5, 7), st.integers(5, 7))
def test_the_total_is_exact_whoever_drops_out_and_whenever(order, masking, helping):
    server, survivors = Server("abcdefg", 5), order[:masking]
    total = sum(map(server.masked, survivors))
    found = server.open(total, survivors, survivors[:helping])
    assert (found == sum(server.values[name] for name in survivors)).all()


@given(st.binary(min_size=32, max_size=32), st.permutations(range(5)))
def test_a_threshold_of_shares_gives_the_secret_and_one_less_does_not(secret, order):
    shares = shamir.split(secret, 5, 3)
    assert shamir.join({i: shares[i] for i in order[:3]}) == secret
    assert shamir.join({i: shares[i] for i in order[:2]}) != secret


def test_a_late_reply_stays_masked_and_nobody_gives_up_its_seed():
    server = Server()
    server.open(sum(map(server.masked, "abcd")), "abcd", "abcd")
    late = server.masked("e")
    key = shamir.join({i: server.shares[n]["e"] for i, n in enumerate("abcd")})
    assert masks.public_key(key) == server.deals["e"].key  # the server does have this
    others = {name: server.deals[name].key for name in "abcd"}
    rest = late - masks.pairwise("e", key, others, QUESTION, 4)
    assert (rest != server.values["e"]).all()
    for name in "abcd":
        with pytest.raises(ProtocolError, match="named before"):
            server.parties[name].unmask(Survivors(session="one", sites=[*"abcde"]))


def test_sites_that_are_told_of_different_dropouts_give_nothing():
    server = Server()
    for name in "abcde":
        server.masked(name)
    first, second = server.confirmed("abcd", "abd"), server.confirmed("acde", "ce")
    with pytest.raises(ProtocolError, match="too few survivors have confirmed"):
        server.parties["a"].unmask(first)
    mixed = first.signatures | {"c": second.signatures["c"]}
    with pytest.raises(ProtocolError, match="'c' was told otherwise"):
        server.parties["a"].unmask(first.model_copy(update={"signatures": mixed}))


@pytest.mark.parametrize("survivors", ["a", "abc", "aaaa", "abcx", "bcde"])
def test_too_few_or_invented_survivors_are_refused(survivors):
    server = Server()
    server.masked("a")
    with pytest.raises(ProtocolError):
        server.confirmed(survivors, "a")


@pytest.mark.parametrize(
    ("names", "threshold"), [("abc", 2), ("abcdef", 4), ("a", 1), ("ab", 3)]
)
def test_a_threshold_that_is_not_over_two_thirds_is_refused(names, threshold):
    with pytest.raises(ProtocolError, match="two thirds"):
        Server(names, threshold)


def test_a_peer_that_answers_both_ways_opens_no_single_value():
    """The server tells some sites that `a` has dropped out, and `e` goes along."""
    cards = {name: Party(name=name).card(2) for name in "abcde"}
    terms = Coordinator(cards, needs_all=False)._invitation(cards, {}).terms
    for told in ("b", "bc", "bcd"):
        server, shares = Server(threshold=terms.threshold), {"seed": 1, "key": 1}
        for name in "abcde":
            server.masked(name)
        with suppress(ProtocolError):
            dropout = server.confirmed("bcde", told + "e")
            shares["key"] += len([server.parties[n].unmask(dropout) for n in told])
        for name in {*"abcd"} - {*told}:
            server.parties[name].unmask(Survivors(session="one", sites=[*"abcde"]))
            shares["seed"] += 1
        assert min(shares.values()) < terms.threshold


def test_masks_are_used_once_and_a_sum_cannot_be_replayed():
    server = Server()
    server.masked("a")
    stored = Party.model_validate_json(server.parties["a"].model_dump_json())
    with pytest.raises(ProtocolError, match="used up"):
        stored.mask(server.values["b"], server.masking("a"), QUESTION)
    with pytest.raises(ProtocolError, match="not new"):
        stored.deal(server.invitation)


def test_the_server_cannot_put_its_own_key_or_too_few_in_a_sites_masks():
    server = Server()
    honest, ours = server.masking("a"), masks.public_key(bytes(range(32)))
    swapped = honest.dealt | {"b": (ours, honest.dealt["b"][1])}
    for dealt, why in ((swapped, "altered"), ({"b": honest.dealt["b"]}, "too few")):
        with pytest.raises(ProtocolError, match=why):
            masking = honest.model_copy(update={"dealt": dealt})
            server.parties["a"].mask(server.values["a"], masking, QUESTION)


def test_a_site_that_was_asked_something_else_spoils_the_total():
    server = Server()
    total = server.masked("a", b"other weights") + sum(map(server.masked, "bcde"))
    assert (server.open(total, "abcde", "abcd") > 2**32).all()


@given(st.lists(st.floats(), min_size=3, max_size=3), st.integers(1, 10**8))
def test_a_total_is_right_or_a_site_refuses(values, size):
    sums = {"x": Sum(lambda _: {}, bound=1)}
    layout, words = Layout(sums, {}, 3, size, 0, False), 0
    for value in values:
        parts = layout.parts({"x": {"": np.array(value)}}, Summary())
        try:
            with np.errstate(over="ignore"):
                words += layout.words(parts, 0)
        except SiteError:
            assert not abs(value) < size
            return
    total = layout.totals(words, parts)[0]["x"][""]
    assert total == pytest.approx(sum(values), abs=size * 1e-14)
