"""What `torch.optim.SGD` would cost in place of `fedrnc.learning.sgd.SGD`.

    python benchmarks/optimizers.py

Each figure is CPU time on one thread, in a new process. Flower's own SuperNode starts
such a process for every message, and a simulation one for each worker.
"""

import json
import resource
import subprocess
import sys
import time

KINDS = ("ours", "torch.optim")
STEPS, TRIES = 3000, 3


def measure(kind: str) -> dict[str, float]:
    """Import the site's app, and train a head on frozen features."""
    import torch

    import fedrnc.client_app  # noqa: F401
    from fedrnc.learning.sgd import SGD
    from fedrnc.learning.training import descend
    from fedrnc.settings.sections import Train

    torch.set_num_threads(1)
    head, train = torch.nn.Linear(1152, 10), Train()
    features, labels = torch.randn(32, 1152), torch.randint(10, (32,))
    optimizer = (
        SGD(head, train)
        if kind == "ours"
        else torch.optim.SGD(
            head.parameters(),
            train.lr,
            train.momentum,
            weight_decay=train.weight_decay,
            fused=True,
        )
    )

    def after(steps: int) -> float:
        for _ in range(steps):
            loss = torch.nn.functional.cross_entropy(head(features), labels)
            descend(optimizer, loss)
        return time.process_time()

    first, last = after(1), after(STEPS)
    return {
        "s to the first step": first,
        "µs a step": 1e6 * (last - first) / STEPS,
        "MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main() -> None:
    for kind in KINDS:
        command = [sys.executable, __file__, kind]
        tries = [json.loads(subprocess.check_output(command)) for _ in range(TRIES)]
        least = (f"{min(one[key] for one in tries):.3g} {key}" for key in tries[0])
        print(f"{kind}: {', '.join(least)}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
    else:
        main()
