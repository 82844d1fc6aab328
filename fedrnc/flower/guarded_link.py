"""A patched `flower-superlink` with the same options, which serves its user alone."""

import os
import signal

from flwr.superlink.cli import flower_superlink

from fedrnc.base.processes import when_orphaned
from fedrnc.flower import link_patches


def main() -> None:
    """Run the SuperLink until it stops, or its parent does."""
    when_orphaned(lambda: os.kill(os.getpid(), signal.SIGTERM))
    link_patches.answer_own_user_only()
    link_patches.erase_old_replies()
    flower_superlink()


if __name__ == "__main__":
    main()
