"""What a curious site, server or reader of the model can tell of single images."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fedrnc.maths import Array, Records
from fedrnc.maths.exemplars import normalize
from fedrnc.settings.values import Values
from fedrnc.strategies.fedrnc.sums.folds import FOLDS
from real.conditions import Case
from real.federation import Outcome, federate

FAINT = 100  # directions


@dataclass
class Transcript:
    """By round: all that the first site received and sent, and the totals."""

    received: list[Records] = field(default_factory=list)
    sent: list[Records] = field(default_factory=list)
    totals: list[Records] = field(default_factory=list)  # of all sites

    @classmethod
    def of(cls, case: Case, values: Values) -> tuple["Transcript", Outcome]:
        heard = cls()

        def listen(phase: str, sites: list, replies: list) -> None:
            heard.received.append(sites[0].received)
            heard.sent.append(replies[0].records)
            heard.totals.append(
                {
                    name: {k: sum(r.records[name][k] for r in replies) for k in record}
                    for name, record in replies[0].records.items()
                }
            )

        return heard, federate(case, values, listen)


def membership(case: Case, heard: Transcript, outcome: Outcome) -> dict[str, float]:
    """AUCs of telling the training images from the test images, which are alike."""
    means = _class_means(case.inputs, case.given)
    inside, outside = (
        case.inputs - means[case.given],
        case.test_inputs - means[case.test_truth],
    )
    width = inside.shape[1]

    def faint(directions: Array, members: Array) -> float:
        lengths = (np.linalg.norm(x @ directions, axis=1) for x in (members, outside))
        return _auc(*lengths)

    def of_matrix(matrix: Array, members: Array) -> float:
        aucs = []
        for scale in (
            np.ones(width),
            1 / outside.std(axis=0),
        ):  # as it is, and standardised
            vectors = np.linalg.eigh(matrix * np.outer(scale, scale))[1]
            aucs.append(faint(scale[:, None] * vectors[:, :FAINT], members))
        return max(aucs)

    def of_rows(rounds: list[Records], members: Array) -> float:
        rows = np.concatenate(
            [r[..., :width].reshape(-1, width) for r in _rows(rounds, width)]
        )
        rows = rows.astype("f8") / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)
        return of_matrix(rows.T @ rows, members)

    moments = next(totals for totals in heard.totals if "gram" in totals)
    scatter = _scatter(moments["gram"]["triangles"].sum(axis=0), width)
    head, basis = outcome.records["classifier"], outcome.records["strangeness"]["basis"]
    weight, bias = head["head.weight"], head["head.bias"]
    plain = LogisticRegression(tol=1e-3, max_iter=300).fit(case.inputs, case.given)

    def by_loss(logits) -> float:
        pairs = (case.inputs, case.given), (case.test_inputs, case.test_truth)
        return _auc(
            *(-log_softmax(logits(x), 1)[np.arange(len(y)), y] for x, y in pairs)
        )

    sums = moments["labelled"]["sums"].sum(axis=0)
    return {
        "site": of_rows(heard.received, inside),
        "site, by clusters": _by_clusters(case, heard),
        "server": of_matrix(scatter, inside),
        "model": faint(basis[:, : max(basis.shape[1] // 2, 1)], inside),
        "plain": faint(
            np.linalg.svd(plain.coef_, full_matrices=False)[2].T[
                :, len(plain.coef_) // 2 - 1 :
            ],
            inside,
        ),
        "model's loss": by_loss(lambda x: x @ weight.T + bias),
        "plain loss": by_loss(lambda x: plain.predict_log_proba(x)),
        "informed server": max(_by_sums(case, sums), of_rows(heard.totals, inside)),
    }


def _by_clusters(case: Case, heard: Transcript) -> float:
    """Ask how far an image leans towards any cluster's sum that a site was sent.

    It whitens by other images like the sites', as `_by_sums` does.
    """
    known = case.test_inputs[::2]
    whiten = _filter(known - known.mean(axis=0), lambda v: (v + v.mean()) ** -0.5)
    sums = [r["centres"]["sums"] for r in heard.received if r.get("centres")]
    if not sums:
        return 0.5
    clusters = normalize(np.concatenate(sums) @ whiten)
    images = case.inputs, case.test_inputs[1::2]
    points = (normalize((x - known.mean(axis=0)) @ whiten) for x in images)
    return _auc(*(-(x @ clusters.T).max(axis=1) for x in points))


def _by_sums(case: Case, sums: Array) -> float:
    """A stronger test, by a server that has other images like the sites'.

    It asks how far an image leans towards the sites' sum for its class.
    """
    known, known_labels = case.test_inputs[::2], case.test_truth[::2]
    means = _class_means(known, known_labels, len(sums))
    whiten = _filter(known - means[known_labels], lambda v: 1 / (v + v.mean()))
    lean = (sums[:, :-1] - sums[:, -1:] * means) @ whiten
    pairs = (case.inputs, case.given), (case.test_inputs[1::2], case.test_truth[1::2])
    return _auc(*(-((x - means[y]) * lean[y]).sum(axis=1) for x, y in pairs))


def cosines(
    case: Case, heard: Transcript, values: Values, row: int, label: int
) -> dict[str, float]:
    """Add a test image to the first site, and see how well two fits give it away."""
    image, truth = case.test_inputs[row], case.test_truth[row]
    more = replace(
        case,
        inputs=np.vstack([case.inputs, image]),
        truth=np.append(case.truth, truth),
        given=np.append(case.given, label),
        site=np.append(case.site, 0),
    )
    means, again = _class_means(case.inputs, case.given), Transcript.of(more, values)[0]
    residuals = case.test_inputs - means[truth]
    others = np.setdiff1d(np.flatnonzero(case.test_truth == truth), row)[:20]
    wiener = _filter(case.inputs - means[case.given], lambda v: v / (v + 10 * v.mean()))

    def best(guesses: list[Array], row: int = row) -> float:
        rows, wanted = np.stack(guesses), residuals[row]
        lengths = np.linalg.norm(rows, axis=1) * np.linalg.norm(wanted) + 1e-9
        return float(np.abs(rows @ wanted / lengths).max())

    def guesses(view) -> list[Array]:
        before, after = view(heard), view(again)
        kinds = [after[k] - before[k] for k in before.keys() & after.keys()]
        kinds += [sum(kinds), *(a - b for a in kinds for b in kinds if a is not b)]
        rows = [r for k in kinds for r in (k[label], k[truth], k[truth] - k[label])]
        return [r[:-1] - r[-1] * means[truth] for r in rows]

    site, server = guesses(_seen_by_site), guesses(_seen_by_server)
    return {
        "site": best(site),
        "server": best(server),
        "unrelated image": np.mean([best(server, other) for other in others]),
        "informed server": best([guess @ wiener for guess in server]),
    }


def _seen_by_server(heard: Transcript) -> dict[str, Array]:
    """Each kind of sum by class, (classes, inputs), averaged over its exchanges.

    The first and the last gradient of each descent stand alone too.
    """
    kinds = defaultdict(list)
    for sent in heard.sent:
        for name in {"labelled", "predicted"} & {*sent}:
            for key, sums in sent[name].items():
                shared = len(sums) == FOLDS and (
                    name == "predicted" or key == "trained"
                )
                given = "gram" in sent
                kinds[name, key, len(sums), given].append(
                    sums.sum(0) / (FOLDS - 1 if shared else 1)
                )
    seen = {kind: np.mean(sums, axis=0) for kind, sums in kinds.items()}
    for kind, sums in kinds.items():
        if kind[0] == "predicted":
            seen |= {(kind, "first"): sums[0], (kind, "last"): sums[-1]}
    return seen


def _seen_by_site(heard: Transcript) -> dict[str, Array]:
    """The classes' means times their counts, and the last head."""
    means = next(
        r["strangeness"]["means"] for r in heard.received if "strangeness" in r
    )
    counts = next(
        r["calibration"]["counts"] for r in heard.received if "calibration" in r
    )
    head = heard.received[-1]["trial"]["heads"].mean(axis=0)
    return {
        "sums": np.column_stack([means, np.ones(len(means))]) * counts[:, None],
        "head": head * (np.arange(head.shape[1]) < means.shape[1]),
    }


def _rows(rounds: list[Records], width: int) -> list[Array]:
    arrays = (a for one in rounds for record in one.values() for a in record.values())
    return [a for a in arrays if a.ndim > 1 and a.shape[-1] in (width, width + 1)]


def _scatter(triangle: Array, width: int) -> Array:
    gram, upper = np.zeros((width + 1, width + 1)), np.triu_indices(width + 1)
    gram[upper] = gram.T[upper] = triangle
    return (gram - np.outer(gram[-1], gram[-1]) / gram[-1, -1])[:-1, :-1]


def _class_means(features: Array, labels: Array, classes: int = 0) -> Array:
    members = np.eye(max(classes, labels.max() + 1))[labels]
    return members.T @ features / np.maximum(members.sum(axis=0), 1)[:, None]


def _filter(residuals: Array, gain) -> Array:
    values, vectors = np.linalg.eigh((residuals.T @ residuals).astype("f4"))
    return vectors * gain(values) @ vectors.T


def _auc(members: Array, others: Array) -> float:
    """A low value marks a member."""
    labels = np.append(np.zeros(len(members)), np.ones(len(others)))
    return float(roc_auc_score(labels, np.append(members, others)))
