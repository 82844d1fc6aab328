"""How well the review's score ranks wrong labels, beside cleanlab on the same features.

    pip install cleanlab
    python benchmarks/ranking.py benchmarks/plus-frozen.toml --out runs/plus --set ...

It reads the `fedrnc-plus` cells of that finished sweep, so repeat the sweep's options.
The figure is average precision over all of a site's samples, averaged over the sites.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cleanlab.rank import get_label_quality_scores
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

from fedrnc.data_prep.benchmark.shards import Shard
from fedrnc.data_prep.readers.dataset import indices
from fedrnc.learning import training
from fedrnc.maths import Array
from fedrnc.protocol.messages import TrainRequest
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.site.store.state import SiteState
from fedrnc.strategies.catalogue import build_method
from fedrnc.strategies.interface.records import final_weights
from fedrnc.strategies.interface.site import Site
from fedrnc.sweep.plan import read_cells

SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


@dataclass
class Judged:
    features: Array
    given: Array
    wrong: Array
    score: Array


def judge(run: Path, name: str, checkpoint: Checkpoint) -> Judged:
    """Score all of a site's samples as its review would, had it kept their files."""
    state, shard = checkpoint.state, Shard(run / "data" / name)
    request = TrainRequest.model_construct(
        **dict(state) | {"classes": state.classes.names},
        phase="",
        round=0,
        task=0,
        last_step=0,
    )
    stored = SiteState.load(run / "sites" / name)
    site = Site(stored, request, checkpoint.records, "cpu", own_data=False)
    given = site.ledger.given
    rows = np.arange(len(given))
    features = site.encode(shard.images(rows)[0])
    logits = training.logits(site.model(final_weights(checkpoint.records)), features)
    method = build_method(state.settings, state.architecture)
    _, score = method.judge(site, rows, softmax(logits, axis=1))
    truth = indices([c for task in shard.truth() for c in task], state.classes.names)
    return Judged(features, given, given != truth, score)


def cleanlab(sites: list[Judged], strength: float) -> Array:
    """Average precision by (score, site), from one classifier over these sites."""
    _, labels = np.unique(np.concatenate([s.given for s in sites]), return_inverse=True)
    probabilities = cross_val_predict(
        LogisticRegression(C=strength, tol=1e-3),
        np.concatenate([site.features for site in sites]),
        labels,
        method="predict_proba",
    )
    ends = np.cumsum([len(site.given) for site in sites])[:-1]
    precision = []
    for score in SCORES:
        quality = get_label_quality_scores(labels, probabilities, method=score)
        parts = zip(sites, np.split(quality, ends), strict=True)
        precision.append([average_precision_score(s.wrong, -q) for s, q in parts])
    return np.array(precision)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument(
        "--strength", type=float, default=0.001, help="the classifier's C"
    )
    args = parser.parse_args()

    found = defaultdict(list)
    for cell in read_cells(args.sweep, args.set, args.out.resolve()):
        if cell.row == "fedrnc-plus" and cell.settings.noise.rate:
            checkpoint = Checkpoint.load(cell.job.out)
            names = checkpoint.state.members
            sites = [judge(cell.job.out, name, checkpoint) for name in names]
            ours = np.mean([average_precision_score(s.wrong, s.score) for s in sites])
            alone = np.hstack([cleanlab([site], args.strength) for site in sites])
            pooled = cleanlab(sites, args.strength)
            # cleanlab gets whichever of its three scores turns out best.
            best = [precision.mean(axis=1).max() for precision in (alone, pooled)]
            found[cell.column].append([ours, *best])

    print("| Noise | fedrnc-plus | cleanlab, each site alone | cleanlab, pooled |")
    print("|---|---:|---:|---:|")
    for column, rows in found.items():
        print("|", column, *(f"| {100 * mean:.1f}" for mean in np.mean(rows, 0)), "|")


if __name__ == "__main__":
    main()
