"""Heads in closed form from each fold's sums, and their penalty by cross-validation.

An input is a feature with a 1 appended. So a head is one (classes, inputs) array whose
last column is the bias, and class sums have the counts in their last column.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import scipy

from fedrnc.maths import Array

# In samples. A low penalty whitens the features fully, and a high one not at all.
LEAST_PENALTY, FIRST_PENALTY, MOST_PENALTY = 3.0**2, 3.0**6, 3.0**12
# Under blur: for each input, and in all. Cross-validation would be misled by the noise,
# and since a head has seen some of the scatter of the fold that tests it.
BLURRED_PENALTY, LEAST_BLURRED = 0.2, 200


@dataclass(frozen=True)
class Scaling:
    """Centres each feature, and gives all of them one spread."""

    centre: Array  # (features,)
    spread: Array

    @classmethod
    def of(cls, gram: Array) -> Self:
        """Fit the scaling to the Gram matrix of all inputs, (inputs, inputs)."""
        centre, squares = (
            row[:-1] / gram[-1, -1] for row in (gram[-1], gram.diagonal())
        )
        variances = np.maximum(squares - centre**2, 0)
        least = 0.01 * variances.mean() + 1e-6 * squares.mean() + 1e-20
        return cls(centre, np.sqrt(variances + least))

    def of_sums(self, sums: Array) -> Array:
        """Turn sums of plain inputs, (..., inputs), into sums of scaled ones."""
        counts = sums[..., -1:]
        centred = (sums[..., :-1] - counts * self.centre) / self.spread
        return np.concatenate([centred, counts], axis=-1)

    def undo(self, heads: Array) -> Array:
        """Turn heads for scaled inputs, (..., inputs), into heads for plain ones."""
        weights = heads[..., :-1] / self.spread
        biases = heads[..., -1] - weights @ self.centre
        return np.concatenate([weights, biases[..., None]], axis=-1, dtype="f4")


def triangle(gram: Array) -> Array:
    """Return a Gram matrix's upper triangle, row by row."""
    upper: Array = gram[~np.tri(len(gram), k=-1, dtype=bool)]
    return upper


def shared_out(gram: Array, sums: Array) -> list[Array]:
    """Estimate each fold's Gram matrix, from a blurred one for all and its class sums.

    What its classes' means add is the fold's own. It gets a share of the scatter about
    them, without the negative eigenvalues that the noise has left there.
    """
    means = (sums / np.sqrt(np.maximum(sums[..., -1:], 1e-3))).astype("f4")
    betweens = [part.T @ part for part in means]
    within = (gram - sum(betweens))[:-1, :-1].astype("f4")
    values, vectors = scipy.linalg.eigh(within, driver="evd")
    within = np.pad((vectors * np.maximum(values, 0)) @ vectors.T, (0, 1))
    sizes = sums[..., -1].sum(axis=1)
    pairs = zip(betweens, sizes / sizes.sum(), strict=True)
    return [between + share * within for between, share in pairs]


@dataclass(frozen=True)
class Grams:
    """Each fold's Gram matrix of scaled inputs. All sums and heads here are scaled."""

    matrices: Array  # (folds, inputs, inputs)
    blurred: Array  # ()

    @classmethod
    def of(cls, triangles: Array, sums: Array) -> tuple[Self, Scaling]:
        """Build them from each fold's plain `triangle`, or a blurred one for all.

        Each fold then gets its share of that, by its class `sums`.
        """
        size = int(np.sqrt(2 * triangles.shape[1]))
        upper, grams = (
            ~np.tri(size, k=-1, dtype=bool),
            np.zeros((len(triangles), size, size)),
        )
        for gram, values in zip(grams, triangles, strict=True):
            gram[upper] = gram.T[upper] = values
        scaling = Scaling.of(grams.sum(axis=0))
        scaled = [scaling.of_sums(scaling.of_sums(gram).T) for gram in grams]
        if blurred := len(scaled) < len(sums):
            scaled = shared_out(scaled[0], scaling.of_sums(sums))
        return cls(np.stack(scaled, dtype="f4"), np.array(blurred)), scaling

    def factor(
        self, without: Collection[int], penalty: float, sums: Array | None = None
    ) -> Array:
        """Return the Cholesky factor of the other folds' matrix, penalised.

        With their class `sums`, it lacks most of what the classes' means add to it.
        Whitening by that leaves the differences between classes large.
        """
        kept = [gram for fold, gram in enumerate(self.matrices) if fold not in without]
        matrix = sum(kept[1:], kept[0].copy())
        rounding = 1e-6 * abs(matrix.trace())  # which could make the matrix indefinite
        diagonal = np.append(np.full(len(matrix) - 1, penalty), 1) + rounding
        matrix[np.diag_indices_from(matrix)] += diagonal
        lower = _cholesky(matrix)
        if sums is None:
            return lower
        white = solved(lower, sums / np.sqrt(np.maximum(sums[:, -1:], 0) + 1))
        _, lengths, directions = np.linalg.svd(white, full_matrices=False)
        # Only noise can make them longer than 1, and the matrix indefinite.
        means = np.minimum(lengths, 1)[:, None] * directions @ lower.T
        matrix -= 0.9 * means.T @ means
        return _cholesky(matrix)

    def ridge(self, sums: Array, without: Collection[int], penalty: float) -> Array:
        """The head for these class sums, which are those of all other folds.

        Each class's row has one length in whitened coordinates, however rare the class
        is. A class that has no sample gets zeros.
        """
        lower, total = self.factor(without, penalty), sums.sum(axis=0)
        contrasts = sums - sums[:, -1:] / max(total[-1], 1e-9) * total
        white = solved(lower, contrasts)
        squares = np.square(white).sum(axis=1, keepdims=True)
        return solved(lower, white / np.sqrt(squares + 1e-9), "T")

    def best_penalty(self, trained: Array, tested: Array) -> float:
        """Choose the penalty whose heads agree best with the folds they never saw.

        Both are class sums, (folds, classes, inputs): those that each fold's head is
        fitted to, and the fold's own.
        """
        if self.blurred:
            return max(BLURRED_PENALTY * self.matrices.shape[1], LEAST_BLURRED)

        @cache
        def correlation(penalty: float) -> float:
            agreement = squares = 0.0
            for fold, gram in enumerate(self.matrices):
                head = self.ridge(trained[fold], [fold], penalty)
                head *= np.sqrt(np.maximum(trained[fold][:, -1:], 0))
                agreement += np.vdot(head, tested[fold])
                squares += np.vdot(head @ gram, head)
            return float(agreement / np.sqrt(max(squares, 1e-9)))

        best = FIRST_PENALTY
        while (better := max(_around(best), key=correlation)) != best:
            best = better
        return best

    def heads(
        self,
        trained: Array,
        outs: Sequence[Collection[int]],
        tested: Array,
        penalty: float,
    ) -> Array:
        """A `ridge` head without each of `outs`, which begin with the single folds.

        On the fold that its head never saw, a logit has a spread of 1, and is 0 halfway
        to its class's mean. `trained` has class sums for each of `outs`, and `tested`
        for each fold.
        """
        pairs = zip(trained, outs, strict=True)
        heads = np.stack([self.ridge(sums, out, penalty) for sums, out in pairs])
        single, counts = heads[: len(tested)], tested[..., -1].sum(axis=0)
        squares = np.einsum("kci,kci->c", single @ self.matrices, single)
        factors = np.sqrt(
            counts.sum() / np.maximum(squares, 0.01 * squares.mean() + 1e-9)
        )
        sums = factors * np.einsum("kci,kci->c", single, tested)
        heads *= factors[:, None]
        # A rare class's mean leans on that of all classes, as if on ten more samples.
        heads[..., -1] -= (sums + 10 * sums.sum() / counts.sum()) / (counts + 10) / 2
        return heads


def solved(lower: Array, rows: Array, trans: str = "N") -> Array:
    """Divide each row by a Cholesky factor, or with "T" by its transpose."""
    columns = rows.T.astype("f4")
    found: Array = scipy.linalg.solve_triangular(
        lower, columns, trans, lower=True, check_finite=False
    )
    return found.T


def _cholesky(matrix: Array) -> Array:
    lower: Array = scipy.linalg.cholesky(matrix, lower=True, check_finite=False)
    return lower


def _around(penalty: float) -> list[float]:
    near = penalty, penalty * 3, penalty / 3
    return [one for one in near if LEAST_PENALTY <= one <= MOST_PENALTY]
