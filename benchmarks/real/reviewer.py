"""What a scripted reviewer who knows the truth gains, by the order of the review.

    pip install cleanlab
    PYTHONPATH=benchmarks python -m real.reviewer DATA --out runs/real

The reviewer decides in one sitting, and `photos` is then fitted anew. A site draws new
blur after any decision, which would move the accuracy as much as the decisions do. So
here all fits of a case keep one draw, and thereby their folds.
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from cleanlab.multiannotator import get_active_learning_scores
from cleanlab.rank import get_label_quality_scores
from sklearn.preprocessing import StandardScaler

from fedrnc.maths import Array
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.review.verdicts import Status, Verdict
from fedrnc.strategies.fedrnc.sums.blur import Blur
from real import pooled, studies, unlabelled
from real.conditions import CONDITIONS, Case
from real.federation import Outcome, federate

DECISIONS = 100
BLUR_OF = Blur.of


def ours(case: Case, outcome: Outcome, count: int) -> Array:
    """The first rows of each site's review. Sites share the count by their sizes."""
    chosen = []
    for name, site in zip(np.unique(case.site), outcome.sites, strict=True):
        rows, ledger = np.flatnonzero(case.site == name), site.ledger
        doubted = (ledger.suggested != ledger.given) | ledger.unlabelled
        statuses = np.select(
            [doubted, ledger.rival != NO_CLASS],
            [Status.SUSPECT, Status.LOOK],
            Status.OK,
        )
        lines = zip(rows, ledger.score, statuses, ledger.worth, strict=True)
        verdicts = [
            Verdict(row, "", "", "", "", score, Status(status), worth=worth)
            for row, score, status, worth in lines
        ]
        share = round(count * len(rows) / len(case.site))
        chosen += [v.row for v in sorted(verdicts, key=Verdict.urgency)[:share]]
    return np.array(chosen)


def cleanlabs(case: Case) -> Array:
    """Its order for all sites together: by quality, or ActiveLab's with unlabelled."""
    inputs = StandardScaler().fit_transform(case.inputs)
    bare, model = case.given == NO_CLASS, pooled.logistics()[-1]
    labels = np.unique(case.given[~bare], return_inverse=True)[1]
    [unseen] = pooled.out_of_fold(inputs[~bare], labels, [model])
    if not bare.any():
        return np.argsort(get_label_quality_scores(labels, unseen))
    others = model.fit(inputs[~bare], labels).predict_proba(inputs[bare])
    scores = np.zeros(len(bare))
    scores[~bare], scores[bare] = get_active_learning_scores(
        labels[:, None], unseen, others
    )
    return np.argsort(scores)


def _one_draw(secret: bytes, features: Array, labels: Array, classes: int) -> Blur:
    """The blur by the run's seed and the site's name alone, and by its use."""
    name = b" ".join(secret.split(b" ")[:2]) + b"+" * secret.endswith(b" proposals")
    return replace(
        BLUR_OF(secret, features, labels, classes), key=np.frombuffer(name, "u1")
    )


@patch.object(Blur, "of", staticmethod(_one_draw))
def figures(case: Case, seed: int) -> dict[str, float]:
    values = studies.settings(seed)
    first = federate(case, values)
    drawn = np.random.default_rng([seed, 1]).permutation(len(case.given))
    orders = {
        "100 in our order": ours(case, first, DECISIONS),
        "300 at random": drawn[: 3 * DECISIONS],
        "100 by cleanlab": cleanlabs(case)[:DECISIONS],
    }
    found = {"Before": first.accuracy}
    for name, rows in orders.items():
        decided = np.isin(np.arange(len(case.given)), rows)
        after = federate(replace(case, decided=decided), values)
        found[f"+{name}"] = after.accuracy - first.accuracy
    return found


if __name__ == "__main__":
    study = studies.Study.from_command_line("reviewer", __doc__)
    cases = {name: CONDITIONS[name] for name in ("20% random", "look-alikes", "tail")}
    print(study.table(cases | {"half labelled": unlabelled.half}, figures))
