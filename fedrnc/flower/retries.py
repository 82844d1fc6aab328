"""Which failures between two of our processes pass by themselves, and their retry.

A request may then arrive twice. The SuperLink stores a message once for its id, and
the server sends a message anew if it or its reply was lost on the way.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import grpc
import httpx
from flwr.supercore.retry import RetryInvoker, exponential

from fedrnc.base.clock import clock
from fedrnc.base.polling import poll

PATIENCE = 60  # seconds, after which an error of the other side is taken to last
SOONEST, LATEST = 0.2, 3  # seconds between two tries
PASSING = {
    grpc.StatusCode.ABORTED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNKNOWN,
}  # Flower itself waits out UNAVAILABLE, unless it is a matter of certificates
Answer = TypeVar("Answer")

log = logging.getLogger("flwr")


def is_transient(error: Exception) -> bool:
    """Whether the same request may succeed later. A refusal does not."""
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error
    if isinstance(error, httpx.TransportError):
        return "CERTIFICATE_VERIFY_FAILED" not in str(error)
    return isinstance(error, grpc.RpcError) and error.code() in PASSING


def retried(
    call: Callable[[], Answer],
    seconds: float,
    tell: Callable[[Exception], None] | None = None,
) -> Answer:
    """Make a call, and repeat it for so long after its first transient failure."""
    pauses = None
    while True:
        try:
            return call()
        except Exception as error:
            if not is_transient(error):
                raise
            if pauses is None:
                options: Any = {"soonest": SOONEST, "latest": LATEST, "growth": 0.5}
                next(pauses := poll(seconds, **options, now=clock().now))
                if tell:
                    tell(error)
            if next(pauses, "over") == "over":
                raise


def persevere(invoker: RetryInvoker) -> RetryInvoker:
    """Have one of Flower's clients repeat all that is transient, and sooner.

    It would give up on any error of the SuperLink's, and on a broken TLS connection.
    """
    flowers_own = invoker.invoke

    def invoke(*arguments: Any, **options: Any) -> Any:
        seconds = 0 if invoker.max_tries == 1 else PATIENCE  # one try, as it exits
        return retried(partial(flowers_own, *arguments, **options), seconds, _note)

    vars(invoker)["invoke"] = invoke
    invoker.wait_gen_factory = partial(exponential, SOONEST, max_delay=LATEST)
    return invoker


def _note(error: Exception) -> None:
    cause = error.code().name if isinstance(error, grpc.RpcError) else error
    log.warning("A request to the SuperLink failed, and is repeated: %s", cause)
