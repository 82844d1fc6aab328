"""Tell of an outcome: as a line of JSON, and to the user's command."""

import logging
import os
import shlex
import shutil
import subprocess

from fedrnc.base.errors import UserError, describe
from fedrnc.base.names import printable
from fedrnc.base.processes import running
from fedrnc.watch.record import Outcome

SECONDS = 60  # that the command may take

log = logging.getLogger(__name__)


def command_in(text: str) -> list[str]:
    """Split a command into words as a shell would, and check that it can be run."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UserError(f"--notify: {str(error).lower()} in {text!r}") from error
    if not words or not shutil.which(words[0]):
        raise UserError(f"--notify: {''.join(words[:1])!r} is no program; name one")
    if found := [word for word in words if word in {"|", ">", ">>", "<", "&&", "||"}]:
        raise UserError(
            f"--notify: no shell runs the command, so {found[0]!r} would be a plain "
            "word; put it into a script"
        )
    return words


def notify(outcome: Outcome, command: list[str]) -> None:
    """Print the outcome, and give it to the command on its standard input.

    No part of it enters the command's words or environment.
    """
    print(line := outcome.model_dump_json(), flush=True)
    if command and (fault := _fault_of(command, line + "\n")):
        log.warning("Warning: --notify: %s", printable(fault))


def _fault_of(command: list[str], text: str) -> str:
    try:
        with running(command, os.environ, 2, stdin=subprocess.PIPE) as child:
            child.communicate(text, SECONDS)
    except subprocess.TimeoutExpired:
        return f"{command[0]} was stopped after {SECONDS} s"
    except OSError as error:
        return describe(error)
    status = child.returncode
    return f"{command[0]} ended with status {status}" if status else ""
