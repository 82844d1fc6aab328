"""A patched `flower-superlink` with the same options, which serves its user alone."""

from flwr.superlink.cli import flower_superlink

from fedrnc.base.processes import kill_own_family, when_orphaned
from fedrnc.flower import link_patches


def main() -> None:
    """Run the SuperLink until it stops, or its parent does."""
    when_orphaned(kill_own_family)  # asked to stop, it would wait for a run's end
    link_patches.answer_own_user_only()
    link_patches.take_turns()
    link_patches.erase_old_replies()
    link_patches.supervise()
    flower_superlink()


if __name__ == "__main__":
    main()
