"""The child of `fedrnc server`: the guarded SuperLink, with a front desk.

It takes the key folder, the state and the address, and then the SuperLink's options.
"""

import sys
from pathlib import Path
from threading import Thread

from fedrnc.deploy.front_desk import FrontDesk
from fedrnc.flower import guarded_link, own_calls


def main() -> None:
    """Run the SuperLink until it stops, or its parent does."""
    keys, state, address = (sys.argv.pop(1) for _ in range(3))

    def open_desk(nodes: own_calls.Nodes) -> own_calls.Calls:
        desk = FrontDesk(Path(keys), Path(state), address, nodes)
        Thread(target=desk.attend, daemon=True).start()
        return desk.calls()

    own_calls.also_answer(open_desk)
    guarded_link.main()


if __name__ == "__main__":
    main()
