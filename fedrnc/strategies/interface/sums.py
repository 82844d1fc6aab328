"""Records that are only ever added up, so that a method sees no single site's."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np

from fedrnc.maths import Array, Arrays, Records
from fedrnc.protocol.messages import Reply

Template = Callable[[Records], Arrays]
"""From the server's records, arrays of the keys, shapes and types that a site sends."""

SAMPLES = "samples"


@dataclass(frozen=True)
class Sum:
    """Declares a record that the engine adds up over the sites, in their order."""

    template: Template
    _: KW_ONLY
    weight: str | None = None
    """What multiplies a site's arrays: nothing; `"samples"`, the number that it trained
    on; or another key of the record, a (rows,) array that weighs the others' rows."""
    bound: float | None = None
    """The most that one sample can add to the Euclidean length of the weighted record,
    if there is such a limit. A site that exceeds it is left out."""
    blur: float = 0
    """The most noise that a site itself adds to each value, in bounds."""
    dtype: type[np.floating] = np.float64
    """The type of the total."""

    def __call__(self, records: Records) -> Arrays:
        return self.template(records)

    def weighted(self, record: Arrays, samples: int) -> Iterable[tuple[str, Array]]:
        """Yield what a site's record adds to the total, key by key.

        Each array keeps its shape. If `weight` names a key, that array is (rows,), and
        the others are (rows, ...).
        """
        for key, value in record.items():
            if self.weight == SAMPLES:
                yield key, value * self.dtype(samples)
            elif self.weight and self.weight != key:
                yield key, (value.T * record[self.weight]).T
            else:
                yield key, value

    def allows(
        self, record: Arrays, samples: int, owned: int, noise: float = 0
    ) -> bool:
        """Whether a site that owns so many samples could have sent this record.

        Its arrays must already have the template's shapes. `noise` is in bounds.
        """
        if self.weight and self.weight != SAMPLES and (record[self.weight] < 0).any():
            return False
        if self.bound is None:
            return True
        parts = self.weighted(record, samples)
        squares = sum(np.square(part, dtype=np.float64).sum() for _, part in parts)
        size = sum(value.size for value in record.values())
        return bool(squares <= (1.001 * self.longest(owned, size, noise)) ** 2)

    def longest(self, samples: int, values: int, noise: float = 0) -> float:
        """Bound the length of a record of so many values, but for once in 1e14."""
        assert self.bound
        return self.bound * (samples + (noise + self.blur) * (math.sqrt(values) + 8))


@dataclass(frozen=True)
class Totals:
    """What a method sees of one round."""

    sums: Records
    """Each record that is a `Sum`, in its template's shapes. Zeros if none came."""
    samples: int
    """How many samples the sites trained on."""
    replies: list[Reply]
    """By site, the records that are not sums. Empty if the phase has none."""
    classes: list[str] = field(default_factory=list)
    """The classes' names, by their rows in the head."""
    noise: float = 0
    """Under a privacy budget, the noise on each value, in its record's bounds."""


def downweighted(reply: Reply, sums: Mapping[str, Sum], weight: float) -> Reply:
    """The reply as if each of its site's samples counted only for `weight`.

    Where no record has a bound, a sum without a weight counts each site once.
    """
    if weight == 1:
        return reply
    records = dict(reply.records)
    if any(how.bound for how in sums.values()):
        for name, how in sums.items():
            records[name] = {
                key: np.asarray(a * weight, a.dtype) if how.weight in (None, key) else a
                for key, a in records[name].items()
            }
    samples = int(reply.summary.samples * weight + 1e-6)
    summary = reply.summary.model_copy(update={"samples": samples})
    return Reply(records, summary, reply.site)


def add_up(
    sends: Mapping[str, Template], records: Records, replies: Iterable[Reply]
) -> Totals:
    """Add the replies as they come, so that only the running totals are held.

    Each summed array, in a reply and in the totals, has its template's shape.
    """
    declared = {name: how for name, how in sends.items() if isinstance(how, Sum)}
    sums = {
        name: {key: np.zeros(a.shape, how.dtype) for key, a in how(records).items()}
        for name, how in declared.items()
    }
    samples, others = 0, []
    for reply in replies:
        samples += reply.summary.samples
        for name, how in declared.items():
            for key, part in how.weighted(reply.records[name], reply.summary.samples):
                sums[name][key] += part
        if rest := {k: v for k, v in reply.records.items() if k not in declared}:
            others.append(replace(reply, records=rest))
    return Totals(sums, samples, others)
