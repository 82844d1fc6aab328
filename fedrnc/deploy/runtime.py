"""The SuperNode's runtime API on loopback, where a site fetches its tasks."""

import time

import httpx
from flwr.proto import message_pb2 as objects
from flwr.proto import runtime_pb2 as runtime
from flwr.supercore import interceptors
from flwr.supercore.constant import TaskType
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.retry import RetryInvoker, exponential
from flwr.supercore.runtime import RuntimeHttpClient

ACQUIRE = "/flwr.proto.Runtime/AcquireTask"
BREATH = 0.02  # seconds between two looks for what is still on its way
TIMEOUT = 30 * 24 * 3600  # outlasts a pause; a SuperNode that dies closes its sockets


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
    """Only whoever holds the secret is given a task."""

    def __init__(self, port: int, secret: bytes) -> None:
        proof = interceptors.SuperExecAuthHttpInterceptor(
            master_secret=secret, protected_methods=[ACQUIRE]
        )
        super().__init__(port, proof, tries=1)

    def acquire(self) -> runtime.AcquireTaskResponse | None:
        """The next task of any kind: one that nobody answers would block the site."""
        request = runtime.AcquireTaskRequest(supported_task_types=[*TaskType])
        try:
            acquired = self.AcquireTask(request)
        except httpx.HTTPError:  # it is starting or stopping, or a pause aged the proof
            return None
        return acquired if acquired.token else None


class TaskClient(_Client):
    """The client for one task, which the SuperNode offers before it has the message."""

    def __init__(self, port: int, token: str) -> None:
        super().__init__(port, interceptors.RuntimeTokenHttpInterceptor(token), tries=3)

    def PullMessages(
        self, request: runtime.PullAppMessagesRequest
    ) -> runtime.PullAppMessagesResponse:
        while not (response := super().PullMessages(request)).messages_list:
            time.sleep(BREATH)
        return response

    def PullObject(
        self, request: objects.PullObjectRequest
    ) -> objects.PullObjectResponse:
        """Flower would sleep for a second or more between two tries."""
        began = time.monotonic()
        while True:
            response = super().PullObject(request)
            if response.object_available or not response.object_found:
                return response
            time.sleep(min(BREATH + (time.monotonic() - began) / 10, 1))
