"""Define what OTLP/HTTP and OTLP/gRPC share: request checks, response messages and the handler interface."""

import hmac
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from io import BytesIO
from typing import Literal, Protocol

from google.protobuf.duration_pb2 import Duration
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import StatusCode
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsPartialSuccess, ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from otel_agent_diff.service.metrics import ServiceCounters
from otel_agent_diff.telemetry import Record

RETRY_AFTER_SECONDS = 1
_LATE_RECORDS_MESSAGE = "the records arrived after the retention period of their runs"

type RequestDecoder = Callable[[bytes], Iterable[Record]]
type RejectionReason = Literal[
    "malformed", "unauthorized", "not_found", "wrong_method", "too_large", "unsupported", "unavailable"
]

_STATUS_CODES: dict[RejectionReason, tuple[int, StatusCode]] = {
    "malformed": (400, StatusCode.INVALID_ARGUMENT),
    "unauthorized": (401, StatusCode.UNAUTHENTICATED),
    "not_found": (404, StatusCode.NOT_FOUND),
    "wrong_method": (405, StatusCode.UNIMPLEMENTED),
    "too_large": (413, StatusCode.RESOURCE_EXHAUSTED),
    "unsupported": (415, StatusCode.INVALID_ARGUMENT),
    "unavailable": (503, StatusCode.UNAVAILABLE),
}


class RequestRejectedError(Exception):
    """A request was not stored. Only the reason `unavailable` asks the client to retry."""

    def __init__(self, reason: RejectionReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.http_status, self.grpc_status = _STATUS_CODES[reason]


class RequestHandler(Protocol):
    """The consumer of export requests. `Service` implements it. `sender` identifies a client's connection."""

    counters: ServiceCounters

    @property
    def error(self) -> str | None: ...
    def reserve_capacity(self) -> AbstractContextManager[Callable[[int], None]]: ...
    async def accept_request(self, body: BytesIO, decode: RequestDecoder, sender: str) -> int: ...
    async def record_rejection(
        self, rejection: RequestRejectedError, signal: str, body: bytes, sender: str
    ) -> None: ...


def is_authorized(token: str | None, authorization: str | bytes) -> bool:
    """Return whether the `authorization` header has the bearer `token`. True if no `token` is required."""
    header = authorization if isinstance(authorization, bytes) else authorization.encode("latin-1", "replace")
    scheme, _, credential = header.partition(b" ")
    return not token or (scheme.lower() == b"bearer" and hmac.compare_digest(credential, token.encode()))


def check_token(token: str | None, authorization: str | bytes) -> None:
    if not is_authorized(token, authorization):
        raise RequestRejectedError(
            "unauthorized", "the bearer token is missing or invalid; send the header `Authorization: Bearer TOKEN`"
        )


def check_request_size(byte_count: int, max_request_bytes: int) -> None:
    if byte_count > max_request_bytes:
        raise build_size_rejection(max_request_bytes)


def build_size_rejection(max_request_bytes: int) -> RequestRejectedError:
    limit = f"{max_request_bytes:,} bytes" if max_request_bytes % 2**20 else f"{max_request_bytes >> 20} MiB"
    return RequestRejectedError(
        "too_large", f"the request body exceeds the limit of {limit}; send smaller batches, or raise the limit"
    )


def build_success_response(signal: str, late_count: int) -> Message:
    """Build the export response for `signal`, with a partial success if `late_count` records were rejected."""
    if not late_count:
        return Empty()  # A full success has no fields, so it is encoded identically for every signal.
    if signal == "logs":
        return ExportLogsServiceResponse(
            partial_success=ExportLogsPartialSuccess(
                rejected_log_records=late_count, error_message=_LATE_RECORDS_MESSAGE
            )
        )
    return ExportTraceServiceResponse(
        partial_success=ExportTracePartialSuccess(rejected_spans=late_count, error_message=_LATE_RECORDS_MESSAGE)
    )


def build_error_status(rejection: RequestRejectedError) -> Status:
    """Build a `google.rpc.Status`, with `RetryInfo` if `rejection` is retryable."""
    status = Status(code=rejection.grpc_status.value[0], message=str(rejection))
    if rejection.reason == "unavailable":
        status.details.add().Pack(RetryInfo(retry_delay=Duration(seconds=RETRY_AFTER_SECONDS)))
    return status
