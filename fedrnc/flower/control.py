"""Start, follow and stop a run on a SuperLink. A broken connection ends nothing."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import IO, Any, NamedTuple, TypeVar

import click
import httpx
from flwr.cli.flower_config import read_superlink_connection
from flwr.cli.run.run import _parse_federation_config_overrides
from flwr.cli.utils import flwr_cli_exc_handler, init_http_client_from_connection
from flwr.common.constant import Status, SubStatus
from flwr.common.serde import user_config_from_proto, user_config_to_proto
from flwr.proto import control_pb2 as control
from flwr.proto.fab_pb2 import Fab

from fedrnc.base.errors import UserError
from fedrnc.base.polling import poll
from fedrnc.flower.bundles import LAUNCH
from fedrnc.flower.retries import is_transient, retried

FIRST_SECONDS = 10  # for a SuperLink that has yet to answer at all
RECENT = 100  # runs, among which any earlier one of the same launch is
LAST_TRIES = 10  # to read the log of a run that has ended
Answer = TypeVar("Answer")


class Ending(NamedTuple):
    """How a run has ended. Unless it has failed, there is no `cause`."""

    stopped: bool
    cause: str


class Control(ExitStack):
    """A connection that Flower's configuration in `environment` has under this name.

    It waits `patience` seconds for a SuperLink that is gone, and calls `tell` at that.
    """

    def __init__(
        self,
        name: str,
        environment: Mapping[str, str],
        log: IO[str],
        patience: float,
        tell: Callable[[Exception], None] | None = None,
    ) -> None:
        super().__init__()
        self._patience, self._tell, self._answered = patience, tell, False
        with _within(environment), redirect_stdout(log), _as_user_error():
            self._connection = read_superlink_connection(name)
            self._client = init_http_client_from_connection(self._connection)
        self.callback(self._client.close)

    def start(
        self, bundle: bytes, config: Mapping[str, str], federation_config: str = ""
    ) -> int:
        """Start a run with these values over the bundle's, and return its id.

        It first stops any run that has the same value of `LAUNCH`, so that a request
        can be repeated, and no run goes on beside its successor.
        """
        options = [federation_config] if federation_config else None
        request = control.StartRunRequest(
            fab=Fab(content=bundle),
            override_config=user_config_to_proto({**config}),
            federation=self._connection.federation or "",
            override_federation_config=_parse_federation_config_overrides(
                options, self._connection
            ),
        )

        def replace() -> control.StartRunResponse:
            for run in self._unfinished(config[LAUNCH]) if LAUNCH in config else ():
                self.stop(run)
            return self._client.StartRun(request)

        if not (response := self._ask(replace)).HasField("run_id"):
            raise UserError("Flower: the SuperLink refuses the app; see its log")
        return response.run_id

    def log_of(self, run: int) -> Iterator[str]:
        """Yield each line of the run's log once, until the run has ended.

        Flower's stream can end before the last lines, so it is read once more then.
        """
        after, rest, tries = 0.0, "", 0
        for _ in poll(soonest=0.1, latest=2):
            with suppress(httpx.HTTPError, ValueError):  # the latter for half a frame
                request = control.StreamLogsRequest(run_id=run, after_timestamp=after)
                for part in self._client.StreamLogs(request):
                    *lines, rest = (rest + part.log_output).split("\n")
                    after = part.latest_timestamp
                    yield from (f"{line}\n" for line in lines)
                if tries:
                    break
            if self._status(run).status == Status.FINISHED:
                tries += 1
            if tries > LAST_TRIES:
                break
        yield rest

    def ending(self, run: int) -> Ending:
        """Tell how a run has ended."""
        status = self._status(run)
        return Ending(status.sub_status == SubStatus.STOPPED, status.details)

    def stop(self, run: int) -> None:
        """End a run, unless it has ended. A SuperLink that is gone takes it along."""
        request = control.StopRunRequest(run_id=run)
        with suppress(httpx.HTTPError):
            retried(lambda: self._client.StopRun(request), 2)

    def _unfinished(self, launch: str) -> list[int]:
        runs = self._client.ListRuns(control.ListRunsRequest(limit=RECENT)).run_dict
        return [
            run.run_id
            for run in runs.values()
            if run.status.status != Status.FINISHED
            and user_config_from_proto(run.override_config).get(LAUNCH) == launch
        ]

    def _status(self, run: int) -> Any:
        request = control.ListRunsRequest(run_id=run)
        return self._ask(lambda: self._client.ListRuns(request)).run_dict[run].status

    def _ask(self, call: Callable[[], Answer]) -> Answer:
        seconds = self._patience if self._answered else FIRST_SECONDS
        with _as_user_error():
            try:
                answer = retried(call, seconds, self._tell)
            except httpx.TransportError as error:
                advice = "; start `fedrnc server`" if is_transient(error) else ""
                raise UserError(
                    f"the SuperLink at {self._connection.address} does not answer "
                    f"({error}){advice}"
                ) from error
        self._answered = True
        return answer


@contextmanager
def _as_user_error() -> Iterator[None]:
    try:
        with flwr_cli_exc_handler():
            yield
    except click.ClickException as error:
        raise UserError(f"Flower: {error.message}") from error


@contextmanager
def _within(environment: Mapping[str, str]) -> Iterator[None]:
    """Give this process other variables for a while. Flower takes them no other way."""
    before = {**os.environ}
    os.environ.update(environment)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
