"""What a site does with a task: log it, run it if its code may run, log the reply."""

import errno
import logging
import shlex
from functools import lru_cache
from pathlib import Path

from flwr.app import Error, RecordDict

from fedrnc.base.errors import describe
from fedrnc.deploy import entries
from fedrnc.deploy.app_code import AppCode, BadBundleError
from fedrnc.deploy.approvals import Approvals
from fedrnc.deploy.running_app import RunningApp
from fedrnc.flower.codes import ErrorCode
from fedrnc.flower.runtime import Outcome, Task
from fedrnc.protocol.messages import Problem, problem_of
from fedrnc.site.control import audit

log = logging.getLogger(__name__)
_code_in = lru_cache(maxsize=1)(AppCode.from_fab)  # every task brings its whole bundle


class Executor:
    """Runs only the installed app, and bundles that were approved."""

    def __init__(self, state: Path) -> None:
        self.state = state
        self.approvals, self.app = Approvals(state), RunningApp(state)

    def answer(self, task: Task) -> Outcome:
        """Answer a task. What cannot be logged does not leave the site."""
        context = task.context
        try:
            audit.append(self.state, asked := entries.of_message(task.message))
            code, digest = self._admit(task), None
            reply: RecordDict | Error
            if isinstance(code, Error):
                reply = code
            else:
                digest = None if code.is_installed else code.digest
                context.node_config = {
                    **context.node_config,
                    "plugins": ",".join(code.modules),
                }
                reply, context = self.app.answer(code, task)
            contents = entries.taken_contents(context)
            audit.append(self.state, entries.of_reply(asked, reply, digest, contents))
        except OSError as error:
            log.error(
                "The site sends no reply, since it cannot write: %s", describe(error)
            )
            denied = error.errno in (errno.EACCES, errno.EROFS)
            problem = problem_of(error, Problem.READ_ONLY if denied else Problem.OTHER)
            reply = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, problem.name)
        return reply, context

    def _admit(self, task: Task) -> AppCode | Error:
        """Return the code to run, or else what the server is told."""
        if not task.is_for_client_app:
            return _refusal(
                Problem.TASK, f"this site runs no task of the kind {task.kind}"
            )
        try:
            code = _code_in(task.bundle)
        except BadBundleError as error:
            return _refusal(Problem.CODE, str(error))
        if self.approvals.allow(code):
            return code
        refusal = _refusal(
            Problem.CODE, f"this site has not approved the code {code.digest}"
        )
        kept = self.approvals.keep_refused(code)
        if "fedrnc" in code.modules:
            log.warning(
                "Its FedRNC differs from this site's; install the same at both."
            )
        log.warning(
            "To read it, unzip %s\nTo let it run: %s",
            kept,
            shlex.join(["fedrnc", "approve", str(self.state), str(kept)]),
        )
        return refusal


def _refusal(problem: Problem, why: str) -> Error:
    log.warning("Refused a message: %s.", why)
    return Error(ErrorCode.INVALID_FAB, f"{problem.name}: {why}")
