"""Serve the responses of a recording to the requests that match it, and decide the verdict of the replay.

The first drift is final: every later request is refused, whatever the agent does with the error.
"""

import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from otel_agent_diff.compare.model import Verdict
from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.protocols.registry import build_error_response, rewrite_response
from otel_agent_diff.recordings.interning import RequestInterner
from otel_agent_diff.recordings.model import Event, RecordedRequest, Recording
from otel_agent_diff.recordings.redaction import redact_request, restore_credentials
from otel_agent_diff.replay.live_writes import LiveWriteDetector
from otel_agent_diff.replay.matching.matcher import Match, RequestMatcher
from otel_agent_diff.replay.matching.ordering import ReleaseOrder
from otel_agent_diff.replay.matching.renaming import Binding, Renaming
from otel_agent_diff.replay.matching.request_diff import find_expected_event, list_changes
from otel_agent_diff.replay.report import format_summary
from otel_agent_diff.replay.result import Drift, DriftKind, ReplayGap, ReplayResult, RequestChange
from otel_agent_diff.replay.session import LiveExchange
from otel_agent_diff.report.text import pluralize

_MAX_LISTED_VALUES = 10
_CALIBRATION_REMEDY = "run replay --calibrate, or pytest --agent-diff-update, to find out which values vary"


class ReplayEngine:
    """A `Session` that replays `recording` once.

    Unless `live_tools` is set, it stops before a response that asks for a write that would run for real.
    With `is_calibrating`, it renames any volatile value, so its result is valid only for `calibrate_recording`.
    """

    def __init__(self, recording: Recording, *, live_tools: bool = False, is_calibrating: bool = False) -> None:
        self.renaming = Renaming(None if is_calibrating else recording.calibration)
        self.drift: Drift | None = None
        self.served_count = 0
        self._recording = recording
        self._live_tools = live_tools
        self._is_calibrating = is_calibrating
        self._condition = threading.Condition()
        self._interner = RequestInterner()
        self._matcher = RequestMatcher(recording, self.renaming)
        self._order = ReleaseOrder(recording.events, recording.start_time)
        self._write_detector = LiveWriteDetector(recording.events)
        self._blocked_tool: str | None = None
        self._is_finished = False
        self._notes: list[str] = []
        self._waiting_indexes: set[int] = set()
        self._matched_requests: list[tuple[int, RecordedRequest, list[Binding]]] = []

    def handle_request(self, request: Request) -> Response | LiveExchange:
        response = self._answer_request(request, may_wait=True)
        assert response is not None
        return response

    def try_handle_request(self, request: Request) -> Response | LiveExchange | None:
        return self._answer_request(request, may_wait=False)

    def find_event_number(self, request: Request) -> int | None:
        """Return the number of the event that `request` would match, without serving it."""
        with self._condition:
            match = self._matcher.find_match(self._convert_request(request))
            return match.index + 1 if match else None

    def is_complete(self) -> bool:
        """Return whether every required event has been served, without drift."""
        with self._condition:
            return not (self.drift or self._blocked_tool or self._waiting_indexes or self._list_pending_indexes())

    def register_replayable_tools(self, names: Iterable[str]) -> None:
        with self._condition:
            self._write_detector.register_replayable_tools(names)

    def report_bypass(self, address: str) -> None:
        with self._condition:
            self._report_drift(Drift(kind="bypass", event=None, endpoint=address))

    def finish(self, exit_status: int | None = None) -> ReplayResult:
        """End the replay and return its result. `exit_status` is that of the replayed command, if there is one."""
        with self._condition:
            recorded_status = self._recording.exit_status
            if pending_indexes := self._list_pending_indexes():
                self._report_drift(self._build_drift("missing_request", min(pending_indexes)))
            elif None not in (exit_status, recorded_status) and exit_status != recorded_status:
                change = RequestChange("parameters", "exit status", recorded=recorded_status, replayed=exit_status)
                self._report_drift(Drift(kind="exit_status", event=None, changes=[change]))
            self._is_finished = True
            self._condition.notify_all()
            return self._build_result()

    def collect_volatile_values(self) -> dict[str, set[str]]:
        """Return the replayed values that need calibration, by their key in `Recording.calibration`."""
        values: dict[str, set[str]] = {}
        for binding in self._list_bindings():
            if binding.needs_calibration:
                values.setdefault(binding.calibration_key, set()).add(binding.replayed)
        return values

    def find_uncalibrated_drift(self, calibration: Collection[str]) -> Drift | None:
        """Return the drift that this finished replay would have had if it had renamed only `calibration`."""
        renaming = Renaming(calibration)
        for index, request, bindings in self._matched_requests:
            if any(binding.needs_calibration and binding.calibration_key not in calibration for binding in bindings):
                changes = list_changes(self._recording.events[index], request, self._matcher, renaming)
                return self._build_drift("changed_request", index, changes)
            renaming.add_bindings(bindings)
        return None

    def _answer_request(self, request: Request, *, may_wait: bool) -> Response | None:
        """Return the response to `request`, or None if it must wait for its release and `may_wait` is false."""
        with self._condition:
            if self._is_stopped():
                return self._build_refusal()
            try:
                converted = self._convert_request(request)
                if (match := self._matcher.find_match(converted)) is None:
                    return self._refuse_request(converted)
                if not may_wait and not self._order.is_releasable(match.index):
                    return None
                self._commit_match(match, converted)
                self._wait_for_release(match.index)
                return self._build_refusal() if self._is_stopped() else self._serve_event(match.index, request)
            except BaseException:
                # The agent may catch the exception, and other requests may be waiting for this one.
                self._report_drift(Drift(kind="unanswered_request", event=None, endpoint=request.endpoint))
                raise

    def _convert_request(self, request: Request) -> RecordedRequest:
        return self._interner.intern_request(redact_request(request))

    def _get_response(self, request: Request, event: Event) -> Response:
        return event.response

    def _list_pending_indexes(self) -> list[int]:
        return list(self._matcher.unmatched_indexes)

    def _commit_match(self, match: Match, request: RecordedRequest) -> None:
        self._matcher.commit_match(match)
        self._matched_requests.append((match.index, request, match.unifier.bindings))

    def _wait_for_release(self, index: int) -> None:
        arrival_time = time.monotonic()
        self._waiting_indexes.add(index)
        while not self._is_stopped():
            if (predecessor := self._order.find_predecessor(index)) is None:
                if (timeout := self._order.get_delay(index)) <= 0:
                    break
            elif predecessor in self._waiting_indexes:
                timeout = None  # Its release, which is imminent, notifies this thread.
            elif (timeout := self._order.get_deadline(predecessor, arrival_time) - time.monotonic()) <= 0:
                # Requests that were concurrent have no order, so the agent may make them one at a time.
                if not self._order.is_overlapping(predecessor, index):
                    self._report_drift(self._build_drift("reordered", predecessor, replayed_index=index))
                break
            self._condition.wait(timeout)
        self._waiting_indexes.remove(index)

    def _serve_event(self, index: int, request: Request) -> Response:
        response = self._get_response(request, self._recording.events[index])
        if self.renaming.has_replacements:
            response = rewrite_response(request.protocol, response, self.renaming.rewrite_text)
        response = restore_credentials(request, response)
        if not self._live_tools:
            self._blocked_tool = self._write_detector.find_live_write(index, request, response)
        self._condition.notify_all()
        if self._blocked_tool:
            return self._build_refusal()
        self._order.release_event(index)
        self.served_count += 1
        return response

    def _refuse_request(self, request: RecordedRequest) -> Response:
        expected = None
        if not self._matcher.is_repeated(request):
            with suppress(RecursionError):  # The request is drift even if it is nested too deeply to explain.
                expected = find_expected_event(request, self._recording.events, self._matcher, self.renaming)
        if expected:
            self._report_drift(self._build_drift("changed_request", *expected))
        else:
            next_number = next(iter(self._matcher.unmatched_indexes), len(self._recording.events)) + 1
            self._report_drift(Drift(kind="extra_request", event=next_number, endpoint=request.endpoint))
        endpoints = (event.request.endpoint for event in self._recording.events)
        if request.channel == "function" and request.endpoint not in endpoints:
            self._notes.append(f"no call of {request.endpoint} is recorded; if @replayable is new on it, record again")
        return self._build_refusal()

    def _is_stopped(self) -> bool:
        return bool(self.drift or self._blocked_tool or self._is_finished)

    def _report_drift(self, drift: Drift) -> None:
        if not self._is_stopped():
            self.drift = drift
            self._condition.notify_all()

    def _build_drift(
        self, kind: DriftKind, index: int, changes: Iterable[RequestChange] = (), replayed_index: int | None = None
    ) -> Drift:
        events = self._recording.events
        request = events[index].request
        return Drift(
            kind=kind,
            event=index + 1,
            model_call=sum(bool(event.request.protocol) for event in events[: index + 1]) if request.protocol else None,
            endpoint=request.endpoint,
            changes=list(changes),
            replayed_event=None if replayed_index is None else replayed_index + 1,
        )

    def _build_refusal(self) -> Response:
        if self.drift:
            position = f" at event {self.drift.event}" if self.drift.event else ""
            reason = f"replay drifted{position}: {format_summary(self._build_result())}"
        elif self._blocked_tool:
            reason = f"replay stopped, because {self._blocked_tool} would run for real; allow it with --live-tools"
        else:
            reason = "replay has finished"
        return build_error_response(f"otel-agent-diff: {reason}")

    def _list_bindings(self) -> list[Binding]:
        return [binding for _, _, bindings in self._matched_requests for binding in bindings]

    def _build_result(self) -> ReplayResult:
        bindings = self._list_bindings()
        gaps = []
        is_uncalibrated = self._recording.calibration is None and not self._is_calibrating
        if is_uncalibrated and not self.drift and (values := [b for b in bindings if b.needs_calibration]):
            gaps.append(_build_calibration_gap(values))
        verdict: Verdict = "fail" if self.drift else "incomplete" if gaps or self._blocked_tool else "pass"
        return ReplayResult(
            verdict=verdict,
            event_count=len(self._recording.events),
            served_count=self.served_count,
            drift=self.drift,
            gaps=gaps,
            notes=list(self._notes),
            blocked_tool=self._blocked_tool,
            renamed_values={binding.recorded: binding.replayed for binding in bindings},
        )


def _build_calibration_gap(bindings: list[Binding]) -> ReplayGap:
    pairs = list(dict.fromkeys(f"{binding.recorded} → {binding.replayed}" for binding in bindings))
    omitted = [f"and {len(pairs) - _MAX_LISTED_VALUES:,} more"] if len(pairs) > _MAX_LISTED_VALUES else []
    listing = ", ".join(pairs[:_MAX_LISTED_VALUES] + omitted)
    message = f"the recording is not calibrated, and {pluralize(len(pairs), 'value')} had to be renamed: {listing}"
    return ReplayGap(message, _CALIBRATION_REMEDY)
