"""The process that holds a ClientApp, and answers its parent's messages with it."""

import logging
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp.client_app import LoadClientAppError
from flwr.common.constant import ErrorCode
from flwr.supercore.object_ref import load_app
from flwr.supercore.task_identity import TaskIdentity

from fedrnc.deploy import children

log = logging.getLogger(__name__)


def main(descriptor: str, folder: str, entry: str) -> None:
    children.when_orphaned(lambda: os.killpg(0, signal.SIGKILL))
    for name in [name for name in sys.modules if name.split(".")[0] == "fedrnc"]:
        del sys.modules[name]  # the folder may hold another version
    with Connection(int(descriptor)) as parent, suppress(EOFError):
        while True:
            parent.send(_answer(folder, entry, *parent.recv()))


def _answer(
    folder: str, entry: str, task: int, message: Message, context: Context
) -> tuple[RecordDict | Error, Context]:
    """An exception's text may name a file, so it stays in the site's log."""
    TaskIdentity.task_id, TaskIdentity.run_id = task, context.run_id
    TaskIdentity.node_id = context.node_id
    failure = Error(ErrorCode.LOAD_CLIENT_APP_EXCEPTION, "The app cannot be loaded.")
    try:
        app = load_app(entry, LoadClientAppError, folder)
        failure = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "The app failed.")
        reply = app(message, context)
        return reply.error if reply.has_error() else reply.content, context
    except Exception:
        log.exception(failure.reason)
        return failure, context


if __name__ == "__main__":
    main(*sys.argv[1:])
