"""The SuperNode's runtime API on loopback, where a site fetches its tasks."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import httpx
from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import SubStatus
from flwr.proto import message_pb2 as objects
from flwr.proto import runtime_pb2 as runtime
from flwr.proto import task_pb2
from flwr.supercore import interceptors
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError, ObjectPushError
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.retry import RetryInvoker, exponential
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime import run_clientapp

from fedrnc.base.polling import poll

ACQUIRE = "/flwr.proto.Runtime/AcquireTask"
SOONEST = 0.02  # seconds between two looks for what is still on its way
TIMEOUT = 30 * 24 * 3600  # outlasts a pause; a SuperNode that dies closes its sockets


@dataclass(frozen=True)
class Task:
    """A message from the server, and the bundle whose code is to answer it."""

    id: int
    message: Message
    context: Context
    bundle: bytes
    kind: str = TaskType.CLIENT_APP

    @property
    def is_for_client_app(self) -> bool:
        return self.kind == TaskType.CLIENT_APP


Outcome = tuple[RecordDict | Error, Context]  # the reply, and the context after it


class _Client(RuntimeHttpClient):
    def __init__(self, port: int, proof: ProtobufClientInterceptor, tries: int) -> None:
        version = interceptors.RuntimeVersionHttpInterceptor(component_name="FedRNC")
        # Flower's own retries never end, and answer a refusal with SIGINT.
        retries = RetryInvoker(exponential, httpx.TransportError, tries, max_time=None)
        super().__init__(
            f"http://127.0.0.1:{port}",
            interceptors=[version, proof],
            verify=False,  # there is no TLS, and loading certificates takes time
            timeout=TIMEOUT,
            retry_invoker=retries,
        )


class Tasks(_Client):
    """The queue of a SuperNode's tasks, open only to whoever holds the secret."""

    def __init__(self, port: int, secret: bytes) -> None:
        proof = interceptors.SuperExecAuthHttpInterceptor(
            master_secret=secret, protected_methods=[ACQUIRE]
        )
        super().__init__(port, proof, tries=1)
        self._port = port

    def answer_next(self, answer: Callable[[Task], Outcome]) -> bool:
        """Answer a task if one is waiting, and return whether one was.

        It takes any kind of task, since one that nobody answers would block the site.
        """
        request = runtime.AcquireTaskRequest(supported_task_types=[*TaskType])
        try:
            acquired = self.AcquireTask(request)
        except httpx.HTTPError:  # it is starting or stopping, or a pause aged the proof
            return False
        if acquired.token:
            with _TaskClient(self._port, acquired.token) as client:
                carry_out(acquired.task, client, answer)
        return bool(acquired.token)


def carry_out(
    task: task_pb2.Task, client: RuntimeHttpClient, answer: Callable[[Task], Outcome]
) -> None:
    """Fetch a task's message, and hand the SuperNode the answer."""
    try:
        message, context, _, fab = run_clientapp.pull_task_input(client)
    except httpx.HTTPStatusError as error:
        if error.response.status_code != httpx.codes.UNAUTHORIZED:
            raise
        return  # the SuperNode failed to receive the message, and has said so
    except ObjectPullError:  # the same, a moment before it ends the task
        return
    reply, context = answer(
        Task(task.task_id, message, context, fab.content, task.type)
    )
    # The SuperNode drops a reply as soon as the server wants no more of it.
    with suppress(ObjectPushError):
        run_clientapp.push_message(client, Message(reply, reply_to=message), context)
    run_clientapp.push_task_output(client, context, SubStatus.COMPLETED, "")


class _TaskClient(_Client):
    """The client for one task, which the SuperNode offers before it has the message."""

    def __init__(self, port: int, token: str) -> None:
        super().__init__(port, interceptors.RuntimeTokenHttpInterceptor(token), tries=3)

    def PullMessages(
        self, request: runtime.PullAppMessagesRequest
    ) -> runtime.PullAppMessagesResponse:
        """Wait for the message."""
        for _ in poll(soonest=SOONEST, latest=SOONEST):
            if (response := super().PullMessages(request)).messages_list:
                break
        return response

    def PullObject(
        self, request: objects.PullObjectRequest
    ) -> objects.PullObjectResponse:
        """Wait for a part of it. Flower would sleep a second between two tries."""
        for _ in poll(soonest=SOONEST, latest=1):
            response = super().PullObject(request)
            if response.object_available or not response.object_found:
                break
        return response
