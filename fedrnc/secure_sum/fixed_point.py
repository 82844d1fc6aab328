"""A reply as 64-bit words, so that the sum of all sites' words is the round's totals.

Each array is in fixed point, with as many binary places as its range leaves. A site
keeps within its part of that range, so that no total can wrap round.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.intervals import COLUMNS
from fedrnc.protocol.messages import (
    MAX_BASELINES,
    MAX_CONFUSIONS,
    Checks,
    Comparison,
    Doubts,
    LabelCounts,
    NoAnswerError,
    Problem,
    SiteError,
    Summary,
)
from fedrnc.secure_sum.messages import MAX_SITES
from fedrnc.strategies.interface.sums import SAMPLES, Sum

GROWTH = 2**10  # how far weights may grow in a round, from 1 or their largest
UNBOUNDED = 2**24  # the room for one sample in any other record without a bound
NOISY_SIZE = 2**24  # under a budget, the server has no say in how values are rounded
CONFUSED = 100  # with more classes, the table of confusions is too large to send
COUNTS, MASKED = "summary/", "masked/"  # no record of a method has these names


@dataclass(frozen=True)
class Layout:
    """All that the server and the sites need in order to agree on the words."""

    sums: Mapping[str, Sum]
    weights: Arrays  # the global model's, as the sites received them
    sites: int
    size: int  # the most samples that a site may have
    classes: int
    tested: bool  # whether the summaries hold the counts of a test

    def parts(self, records: Records, summary: Summary) -> Records:
        """A reply's records and its summary, as arrays."""
        return records | {COUNTS: self._counts(summary)}

    def carried(self, summary: Summary) -> Summary:
        """Return as much of a summary as its words hold."""
        return _summary(self._counts(summary))

    def digest(self, parts: Records) -> str:
        """Hash the arrays' names, shapes and types.

        Equal digests mean equal places in the words.
        """
        shapes = [(n, k, a.shape, a.dtype.name) for n, k, a, _ in self._each(parts)]
        return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()

    def binding(self, parts: Records, question: bytes) -> bytes:
        """What the masks depend on. If it differs between sites, they do not cancel."""
        return hashlib.sha256(
            json.dumps([question.hex(), self.digest(parts), self.size]).encode()
        ).digest()

    def length(self, parts: Records) -> int:
        """Count the words that the parts take."""
        return sum(a.size for record in parts.values() for a in record.values())

    def words(self, parts: Records, samples: int) -> Array:
        """(words,): what a site that trained on so many samples adds to the totals."""
        weighted = parts | {
            name: dict(how.weighted(parts[name], samples))
            for name, how in self.sums.items()
        }
        values = np.concatenate(
            [
                np.ldexp(np.ravel(weighted[name][key]).astype(np.float64), places)
                for name, key, _, places in self._each(parts)
            ]
        )
        if not (np.abs(values) < 2**62 / self.sites).all():
            raise SiteError(Problem.OVERFLOW)
        words: Array = np.rint(values).astype(np.int64).view(np.uint64)
        return words

    def totals(self, words: Array, like: Records) -> tuple[Records, Summary]:
        """Undo `words` for a sum of them. `like` has the shapes of a site's `parts`."""
        sums: Records = {name: {} for name in like}
        rest = words.view(np.int64)
        for name, key, array, places in self._each(like):
            values, rest = np.split(rest, [array.size])
            dtype = self.sums[name].dtype if name in self.sums else np.float64
            sums[name][key] = (
                np.ldexp(values, -places).astype(dtype).reshape(array.shape)
            )
        return sums, _summary(sums.pop(COUNTS))

    def _each(self, parts: Records) -> Iterator[tuple[str, str, Array, int]]:
        """Each array in its order, with its binary places."""
        for name in sorted(parts):
            for key, array in sorted(parts[name].items()):
                room = 2 * self.sites * self._room(name, key, array)
                yield name, key, array, 62 - math.ceil(math.log2(room))

    def _room(self, name: str, key: str, array: Array) -> float:
        """What one site's values should stay below."""
        how = self.sums.get(name)
        if how is None or array.dtype.kind != "f":
            return 2**46
        if how.bound:
            return how.longest(self.size, array.size)
        if name == "weights" and how.weight == SAMPLES and key in self.weights:
            return GROWTH * float(np.abs(self.weights[key]).max(initial=1)) * self.size
        return UNBOUNDED * self.size

    def _counts(self, summary: Summary) -> Arrays:
        lossy = 0 if summary.loss is None else summary.samples
        counts = {
            "plain": [summary.samples, summary.work, lossy],
            "loss": [(summary.loss or 0) * lossy],
            "labels": _numbers(summary.labels, LabelCounts),
            "lost": np.isin(np.arange(self.classes), summary.lost),
        }
        if self.tested:
            counts["doubts"] = _numbers(summary.doubts, Doubts)
            counts["amiss"] = [summary.amiss]
            counts |= _comparisons(summary, self.classes)
            counts["held-out"] = summary.held_out or np.zeros((self.classes, 2))
            counts["tally"] = summary.tally or np.zeros((self.classes, COLUMNS))
            counts["checks"] = _numbers(summary.checks, Checks)
        if self.tested and self.classes <= CONFUSED:
            counts["confusions"] = table = np.zeros((self.classes, self.classes))
            for label, predicted, count in summary.confusions:
                table[label, predicted] = count
        return {key: np.array(value, np.float64) for key, value in counts.items()}


def _numbers(counts: LabelCounts | Doubts | Checks | None, kind: type) -> list[int]:
    """List whether the site has such counts, and then each count."""
    return [counts is not None, *(counts or kind()).model_dump().values()]


def _comparisons(summary: Summary, classes: int) -> Arrays:
    """Lay out the comparisons with earlier models, as zeros where none was asked."""
    flags, tallies = (
        np.zeros((MAX_BASELINES, 2)),
        np.zeros((MAX_BASELINES, 2, classes, 4)),
    )
    for place, one in enumerate(summary.comparisons):
        flags[place] = one.deleted, one.unable
        tallies[place] = [one.whole, one.shared] if one.whole else 0
    return {"baselines": flags, "paired": tallies, "erased": np.array([summary.erased])}


def _summary(counts: Arrays) -> Summary:
    """All sites' summaries as one. In `lost`, a class stands once for each site."""
    loss = counts.pop("loss").item()
    tally = counts.pop("tally", np.zeros(0))
    if (np.abs(tally) > 2**46).any():
        raise NoAnswerError("its test counts are out of bounds")
    if any(((a < 0) | (a != np.rint(a))).any() for a in counts.values()):
        raise NoAnswerError("its counts are not whole numbers")
    whole = {key: value.astype(int) for key, value in counts.items()}
    samples, work, lossy = whole["plain"].tolist()
    found: dict[str, Any] = {
        key: dict(zip(kind.model_fields, whole[key][1:].tolist(), strict=True))
        for key, kind in (
            ("labels", LabelCounts),
            ("doubts", Doubts),
            ("checks", Checks),
        )
        if key in whole and whole[key][0]
    }
    lost = np.minimum(whole["lost"], MAX_SITES)
    none = np.zeros((0, 0), int)
    misses = whole.get("confusions", none)
    pairs = sorted(np.argwhere(misses).tolist(), key=lambda pair: -misses[*pair])
    if "paired" in whole and (whole["baselines"].any() or whole["paired"].any()):
        tables = zip(whole["baselines"].tolist(), whole["paired"].tolist(), strict=True)
        found["comparisons"] = [
            Comparison(deleted=deleted, unable=unable, whole=one, shared=other)
            for (deleted, unable), (one, other) in tables
        ]
    return Summary(
        erased=int(whole.get("erased", none).sum()),
        samples=samples,
        work=work,
        loss=loss / lossy if lossy else None,
        lost=np.repeat(np.arange(len(lost)), lost).tolist(),
        amiss=int(whole.get("amiss", none).sum()),
        held_out=whole.get("held-out", none).tolist(),
        tally=tally.tolist(),
        confusions=[(a, b, int(misses[a, b])) for a, b in pairs[:MAX_CONFUSIONS]],
        **found,
    )
