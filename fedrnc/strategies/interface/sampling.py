"""Who takes part in a round."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from fedrnc.maths import Records, Rng


@dataclass(frozen=True)
class Draw:
    """What a phase may know when it chooses a round's sites."""

    sites: list[str]
    count: int  # `federation.per-round`, or all
    round: int  # within the phase, from 0
    records: Records  # the server's
    rng: Callable[[int], Rng]  # within a phase, the same number gives the same draws


def everyone(draw: Draw) -> list[str]:
    """Choose all sites, whatever `federation.per-round` says."""
    return draw.sites


def at_random(draw: Draw) -> list[str]:
    """Choose as many sites as `federation.per-round` says, in site order."""
    if draw.count >= len(draw.sites):
        return draw.sites
    drawn = draw.rng(draw.round).choice(len(draw.sites), draw.count, replace=False)
    return [draw.sites[i] for i in sorted(drawn)]


def in_turn(draw: Draw) -> list[str]:
    """Choose sites at random, but none again before all have had their turn."""
    lap, turn = divmod(draw.round, math.ceil(len(draw.sites) / draw.count) or 1)
    order = draw.rng(lap).permutation(len(draw.sites))
    return [draw.sites[i] for i in sorted(order[turn * draw.count :][: draw.count])]
