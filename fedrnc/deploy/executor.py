"""What a site does with a task: log it, run it if its code may run, log the reply."""

import errno
import logging
import shlex
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import httpx
from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode, SubStatus
from flwr.proto.task_pb2 import Task
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError, ObjectPushError
from flwr.supernode.runtime import run_clientapp as flower

from fedrnc.base.errors import describe
from fedrnc.deploy import entries
from fedrnc.deploy.app_code import AppCode, BadBundleError
from fedrnc.deploy.approvals import Approvals
from fedrnc.deploy.runtime import TaskClient
from fedrnc.deploy.worker import Worker
from fedrnc.protocol.messages import Problem, problem_of
from fedrnc.site.control import audit

log = logging.getLogger(__name__)
_code_in = lru_cache(maxsize=1)(AppCode.from_fab)  # every task brings its whole bundle


class Executor:
    """A guarded one runs only the installed app, and bundles that were approved."""

    def __init__(self, state: Path, guarded: bool) -> None:
        self.state, self.guarded = state, guarded
        self.approvals, self.worker = Approvals(state), Worker(state)

    def carry_out(self, task: Task, client: TaskClient) -> None:
        try:
            message, context, _, fab = flower.pull_task_input(client)
        except httpx.HTTPStatusError as error:
            if error.response.status_code != httpx.codes.UNAUTHORIZED:
                raise
            return  # the SuperNode failed to receive the message, and has said so
        except ObjectPullError:  # the same, a moment before it ends the task
            return
        reply, context = self.answer(task, fab.content, message, context)
        # The SuperNode drops a reply as soon as the server wants no more of it.
        with suppress(ObjectPushError):
            flower.push_message(client, Message(reply, reply_to=message), context)
        flower.push_task_output(client, context, SubStatus.COMPLETED, "")

    def answer(
        self, task: Task, fab: bytes, message: Message, context: Context
    ) -> tuple[RecordDict | Error, Context]:
        """What cannot be logged does not leave. The server hears the kind of fault."""
        try:
            audit.append(self.state, asked := entries.of_message(message))
            code, digest = self._admit(task, fab), None
            reply: RecordDict | Error
            if isinstance(code, Error):
                reply = code
            else:
                digest = None if code.is_installed else code.digest
                context.node_config = {
                    **context.node_config,
                    "plugins": ",".join(code.modules),
                }
                reply, context = self.worker.answer(
                    code, task.task_id, message, context
                )
            audit.append(self.state, entries.of_reply(asked, reply, digest))
        except OSError as error:
            log.error(
                "The site sends no reply, since it cannot write: %s", describe(error)
            )
            denied = error.errno in (errno.EACCES, errno.EROFS)
            problem = problem_of(error, Problem.READ_ONLY if denied else Problem.OTHER)
            reply = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, problem.name)
        return reply, context

    def _admit(self, task: Task, fab: bytes) -> AppCode | Error:
        """The code to run, or else what the server is told."""
        if task.type != TaskType.CLIENT_APP:
            return _refusal(
                Problem.TASK, f"this site runs no task of the kind {task.type}"
            )
        try:
            code = _code_in(fab)
        except BadBundleError as error:
            return _refusal(Problem.CODE, str(error))
        if not self.guarded or self.approvals.allow(code):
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
