"""A phase: who takes part, what a site does, and what the server makes of it."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Self

import numpy as np

from fedrnc.maths import Arrays, Records
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import MAX_CANDIDATES
from fedrnc.strategies.interface.sampling import Draw, at_random
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import Sum, Template, Totals

Update = Callable[[Records, Totals], Records]
PAIRED = "paired-answers"


def change_nothing(records: Records, totals: Totals) -> Records:
    """Change no record: the update of a phase that only has the sites do something."""
    return {}


def send_nothing(site: Site) -> Reply:
    """Send an empty reply: the step of a phase that only moves the sites on."""
    return Reply()


@dataclass(frozen=True)
class Phase:
    """Some rounds of one kind. The server holds named records, `weights` among them."""

    name: str
    rounds: int
    step: Callable[[Site], Reply]
    """What a site does."""
    sends: Mapping[str, Template] = field(default_factory=dict)
    """The records of a reply: each a `Sum`, or a template if it stays the site's."""
    _: KW_ONLY
    update: Update = change_nothing
    """From the server's records and the round's totals, the records to store."""
    receives: tuple[str, ...] = ()
    """Which of the server's records ride down with the weights, once they exist."""
    expects: Mapping[str, Template] = field(default_factory=dict)
    """For such a record, from all that a site receives: the keys that it may have, in
    their shapes. A site refuses any other before it touches its data."""
    choose: Callable[[Draw], list[str]] = at_random
    """Who takes part."""
    after_task: bool = False
    """Whether it comes after the buffers are trimmed, for all sites that took part."""
    ragged: bool = False
    """Whether a reply's arrays may have fewer rows than their template."""
    optional: bool = False
    """Whether a round may pass without its quorum."""
    until: Callable[[Records], bool] = lambda records: False
    """From the server's records, whether to skip the rounds that remain."""
    addressed: Callable[[Records, str], Records] | None = None
    """From the server's records and a site's name, records for that site alone."""
    alone: Callable[[Server], Records] | None = None
    """What the server does in place of an exchange. See `at_server`."""

    @classmethod
    def at_server(cls, name: str, step: Callable[[Server], Records]) -> Self:
        """Make a round without a message, whose `step` returns the records to store."""
        return cls(name, 1, send_nothing, alone=step)

    @property
    def sums(self) -> dict[str, Sum]:
        """The records that are declared as sums."""
        return {name: how for name, how in self.sends.items() if isinstance(how, Sum)}


CLOSING = Phase("closing", 1, send_nothing, receives=("classifier",), after_task=True)
"""Ends every task: the sites that took part trim their buffers."""


def _pairs(records: Records) -> Arrays:
    """For each candidate: a `paired.tally`, and whether the data has changed since."""
    classes = len(records["weights"]["head.bias"])
    counts = np.zeros((MAX_CANDIDATES, classes, 4))
    return {"counts": counts, "changed": np.zeros(MAX_CANDIDATES)}


PAIRING = replace(
    CLOSING,
    name="pairing",
    sends={PAIRED: Sum(_pairs)},
    update=lambda records, totals: totals.sums,
)
"""Takes its place in a trial of `fedrnc compare`, and the engine is the site's step."""
