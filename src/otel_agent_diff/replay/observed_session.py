"""Record what a replay serves, so that the replayed run of an agent without instrumentation has a card too."""

import time
from collections.abc import Iterable

from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.session import LiveExchange, Session


class ObservedSession:
    """A `Session` that adds each response that `session` serves to `recorder`."""

    def __init__(self, session: Session, recorder: Recorder) -> None:
        self._session = session
        self._recorder = recorder

    def handle_request(self, request: Request) -> Response | LiveExchange:
        return self._observe_outcome(request, time.time(), self._session.handle_request(request))

    def try_handle_request(self, request: Request) -> Response | LiveExchange | None:
        return self._observe_outcome(request, time.time(), self._session.try_handle_request(request))

    def register_replayable_tools(self, names: Iterable[str]) -> None:
        self._session.register_replayable_tools(names)

    def report_bypass(self, address: str) -> None:
        self._session.report_bypass(address)

    def _observe_outcome[Outcome](self, request: Request, start_time: float, outcome: Outcome) -> Outcome:
        if isinstance(outcome, Response):
            self._recorder.add_event(request, outcome, start_time, time.time())
        return outcome
