"""Which classes look like one, by their names or by their prototypes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from fedrnc.maths import Array

CHANCE = 2  # times the squared distance that sampling alone puts between two means
CLOSE = 0.15  # of the usual squared distance from a class to its nearest


def by_name(names: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Pairs with the same words, but for plurals, a further word or a slip."""
    words = [_words(name) for name in names]
    same, slipped = defaultdict(list), defaultdict(set)
    for i, one in enumerate(words):
        text = "".join(one)
        same[text].append(i)
        if len(text) > 5 and text.isalpha():
            for cut in range(len(text) + 1):
                slipped[text[:cut] + text[cut + 1 :]].add(i)
    pairs = {
        pair
        for group in (*same.values(), *slipped.values())
        for pair in combinations(sorted(group), 2)
    }
    for i, one in enumerate(words):
        for part in (one[1:], one[:-1], one[::-1]):
            if any(len(word) > 2 for word in part):
                pairs |= {(min(i, j), max(i, j)) for j in same.get("".join(part), ())}
    return iter(sorted((i, j) for i, j in pairs if i != j and words[i]))


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return [re.sub(r"(?<=\w\w)e?s?$", "", w) for w in re.findall(r"[^\W_]+", spaced)]


def by_prototype(means: Array, counts: Array | None) -> Iterator[tuple[int, int]]:
    """Pairs whose `means`, (classes, features), all but coincide.

    With `counts`, (classes,), they are means of features of length one, which tells
    how far chance alone would put them apart.
    """
    squares = np.square(means).sum(axis=1)
    apart = squares[:, None] + squares - 2 * means @ means.T
    np.fill_diagonal(apart, np.inf)
    if len(means) < 2:
        return
    limit = np.full(apart.shape, CLOSE * np.median(apart.min(axis=1)))
    if counts is not None and counts.sum() > len(counts):
        spread = counts @ (1 - squares) / (counts.sum() - len(counts))
        limit = np.maximum(
            limit, CHANCE * spread * np.add.outer(1 / counts, 1 / counts)
        )
    nearest = apart.argmin(axis=1)
    for i, j in enumerate(nearest.tolist()):
        if i < j and nearest[j] == i and apart[i, j] < limit[i, j]:
            yield i, j
