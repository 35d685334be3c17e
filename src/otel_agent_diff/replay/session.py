"""Define the interface between the transports, which intercept requests, and the sessions, which decide on them."""

from collections.abc import Iterable
from typing import Protocol

from otel_agent_diff.protocols.model import Request, Response


class LiveExchange(Protocol):
    """A request that the transport must perform for real, and whose response it must pass back exactly once."""

    @property
    def request(self) -> Request:
        """The request to send. A fork may have changed its body."""

    def finish(self, response: Response) -> None: ...


class UnrecordedExchange:
    """A live request that is no event: a `@replayable` function covers it, or a trace has no counterpart to it."""

    def __init__(self, request: Request) -> None:
        self.request = request

    def finish(self, response: Response) -> None:
        """Discard `response`."""


class Session(Protocol):
    """A recording, a replay or a fork. Every method is thread-safe."""

    def handle_request(self, request: Request) -> Response | LiveExchange:
        """Return the response to serve, or the exchange to perform. Drift is a response with status 400.

        This may block, to release concurrent responses in their recorded order.
        """

    def try_handle_request(self, request: Request) -> Response | LiveExchange | None:
        """Do the same if that needs no waiting. Otherwise return None and change nothing."""

    def register_replayable_tools(self, names: Iterable[str]) -> None:
        """Declare that the tools `names` are served from the recording, and so do not run."""

    def report_bypass(self, address: str) -> None:
        """Record that a client tried to reach `address`, a model provider, without this session."""
