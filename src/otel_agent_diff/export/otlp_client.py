"""Apply the OTLP specification's rules for retries, throttling and partial success, over any transport.

The official exporters report only success or failure, so a caller cannot tell whether or when to retry.
"""

import logging
import os
import time
from collections.abc import Callable
from typing import Protocol

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_agent_diff.export.errors import ExportError, PermanentExportError, RetryableExportError
from otel_agent_diff.export.retry import compute_retry_delay

MAX_RESPONSE_BYTES = 4 * 2**20

_MAX_QUOTED_LENGTH = 300
_logger = logging.getLogger("otel_agent_diff")

type ExportResponse = ExportTraceServiceResponse | ExportLogsServiceResponse


class Transport(Protocol):
    """A connection to an OTLP endpoint."""

    def send_request(self, body: bytes, timeout_seconds: float) -> ExportResponse:
        """Make one attempt to send the serialized export request `body`. Raise `ExportError` if it fails."""


class OTLPClient:
    """Sends export requests, and retries each for up to `timeout_seconds`."""

    def __init__(self, create_transport: Callable[[], Transport], timeout_seconds: float) -> None:
        self._create_transport = create_transport
        self._timeout_seconds = timeout_seconds
        # A forked child must neither use nor close its parent's connection.
        self._transports_by_pid: dict[int, Transport] = {}
        self._throttled_until = 0.0

    def send_request(self, body: bytes) -> None:
        """Send the serialized export request `body`. Raise `ExportError` unless every record is accepted."""
        deadline = time.monotonic() + self._timeout_seconds
        self._wait_while_throttled(deadline)
        failure_count = 0
        while True:
            try:
                return _check_partial_success(self._send_once(body, deadline))
            except RetryableExportError as error:
                failure_count += 1
                self._throttled_until = time.monotonic() + error.retry_after_seconds
                delay_seconds = compute_retry_delay(failure_count, error.retry_after_seconds)
                if time.monotonic() + delay_seconds >= deadline:
                    raise
            time.sleep(delay_seconds)

    def _send_once(self, body: bytes, deadline: float) -> ExportResponse:
        pid = os.getpid()
        try:
            if pid not in self._transports_by_pid:
                self._transports_by_pid[pid] = self._create_transport()
            return self._transports_by_pid[pid].send_request(body, max(deadline - time.monotonic(), 0.001))
        except ExportError:
            raise
        except Exception as error:  # The endpoint has not rejected the request, so it must not be dropped.
            raise RetryableExportError(
                f"the request failed: {type(error).__name__}: {quote_text(str(error))}"
            ) from None

    def _wait_while_throttled(self, deadline: float) -> None:
        """Wait for the delay that the endpoint requested in its response to an earlier request."""
        # Failing without a wait would discard a caller's whole queue at once, including what could be sent later.
        time.sleep(max(min(self._throttled_until, deadline) - time.monotonic(), 0))
        if self._throttled_until >= deadline:
            raise RetryableExportError("the endpoint is throttling requests", self._throttled_until - time.monotonic())


def create_empty_response(signal: str) -> ExportResponse:
    return ExportTraceServiceResponse() if signal == "traces" else ExportLogsServiceResponse()


def quote_text(text: str) -> str:
    """Truncate and escape `text` from an endpoint, so that it is safe in a log line."""
    return ascii(text[:_MAX_QUOTED_LENGTH])


def _check_partial_success(response: ExportResponse) -> None:
    message = response.partial_success.error_message
    if isinstance(response, ExportTraceServiceResponse):
        rejected_count = response.partial_success.rejected_spans
    else:
        rejected_count = response.partial_success.rejected_log_records
    if rejected_count > 0:
        raise PermanentExportError(f"the endpoint rejected the record in a partial success: {quote_text(message)}")
    if message:
        _logger.warning("The OTLP endpoint accepted a card with the warning %s", quote_text(message))
