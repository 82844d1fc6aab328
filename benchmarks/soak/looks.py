"""What one look at a site's folder costs, if nothing has changed.

PYTHONPATH=benchmarks python -m soak.looks
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from fedrnc.deploy.lookout import Lookout


def main() -> None:
    for files in (1_000, 100_000):
        with TemporaryDirectory() as folder:
            data, state = Path(folder, "data"), Path(folder, "state")
            for made in (state, *(data / str(label) for label in range(100))):
                made.mkdir(parents=True)
            for number in range(files):
                (data / str(number % 100) / f"IMG_{number}.jpg").touch()
            lookout, seconds = Lookout(data, state), []
            for _ in range(4):
                began = time.process_time()
                lookout.look()
                seconds.append(time.process_time() - began)
            print(f"{files:,} files: {1000 * min(seconds[2:]):.0f} ms of CPU")
    print("PyTorch was", "loaded" if "torch" in sys.modules else "not loaded")


if __name__ == "__main__":
    main()
