"""What `fedrnc site --check` prints."""

import os
from collections.abc import Sequence
from pathlib import Path

from fedrnc.base.names import printable
from fedrnc.flower.environment import quiet_environment
from fedrnc.runs.presets import for_own_data
from fedrnc.settings.values import read_source, read_values
from fedrnc.strategies.checks import build_settings

MARKS = {"ok": "ok", "warning": "warning", "failed": "FAILED", "skipped": "skipped"}


def show(
    keys: Path,
    server: str,
    data: Path,
    state: Path,
    device: str | None,
    port: int,
    policy: Path | None,
    source: str | None,
    pairs: Sequence[str],
) -> bool:
    """Print a line for each check, and return whether none has failed."""
    preset, written = read_source(source)
    settings = build_settings(for_own_data(preset, written | read_values(None, pairs)))
    os.environ.update(quiet_environment())
    from fedrnc.deploy.checks.site import SiteCheck  # Flower reads those on import

    check, failed = (
        SiteCheck(keys, server, data, state, device, port, policy, settings),
        [],
    )
    for topic, outcome, text in check.findings():
        print(printable(f"{MARKS[outcome]:<9}{topic:<13}{text}"), flush=True)
        failed += [topic] * (outcome == "failed")
    print(f"To mend: {', '.join(failed)}." if failed else "The site is ready.")
    return not failed
