"""Send one export request over OTLP/gRPC, and classify its status."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from otel_agent_diff.environment import get_otlp_setting
from otel_agent_diff.export.errors import ExportError, PermanentExportError, RetryableExportError
from otel_agent_diff.export.otlp_client import MAX_RESPONSE_BYTES, ExportResponse, create_empty_response, quote_text
from otel_agent_diff.export.otlp_settings import USER_AGENT, ClientSettings, load_provider_credentials

_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}
_RETRYABLE_CODES = frozenset(
    {
        grpc.StatusCode.CANCELLED,
        grpc.StatusCode.DEADLINE_EXCEEDED,
        grpc.StatusCode.ABORTED,
        grpc.StatusCode.OUT_OF_RANGE,
        grpc.StatusCode.UNAVAILABLE,
        grpc.StatusCode.DATA_LOSS,
    }
)
_COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_CHANNEL_OPTIONS = (
    ("grpc.primary_user_agent", USER_AGENT),
    ("grpc.max_receive_message_length", MAX_RESPONSE_BYTES),
    # Channels share connections by default, and a forked child must not use its parent's.
    ("grpc.use_local_subchannel_pool", 1),
)


class GrpcTransport:
    """A gRPC channel to the endpoint in `settings`."""

    def __init__(self, settings: ClientSettings) -> None:
        self._settings = settings
        self._channel: grpc.Channel | None = None

    def send_request(self, body: bytes, timeout_seconds: float) -> ExportResponse:
        """Make one attempt to send `body`. Raise `ExportError` if the status is not OK."""
        channel = self._channel = self._channel or _open_channel(self._settings)
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_METHODS[self._settings.signal])
        try:
            response_body = export(body, timeout_seconds, tuple(self._settings.headers.items()))
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                # A disconnected channel fails every call until its own backoff, of up to two minutes, has elapsed.
                self._channel = None
                channel.close()
            raise _classify_error(error) from None
        response = create_empty_response(self._settings.signal)
        with suppress(DecodeError):  # The status alone reports the success.
            response.ParseFromString(response_body)
        return response


def _open_channel(settings: ClientSettings) -> grpc.Channel:
    url = urlsplit(settings.endpoint)
    target, compression = url.netloc or settings.endpoint, _COMPRESSIONS.get(settings.compression)
    insecure_setting = get_otlp_setting(settings.signal, "INSECURE").lower()
    is_insecure = insecure_setting == "true" if insecure_setting else url.scheme == "http"
    if is_insecure and url.scheme not in ("https", "grpcs", "tls"):
        return grpc.insecure_channel(target, _CHANNEL_OPTIONS, compression)
    if settings.credential_provider:
        credentials = load_provider_credentials(settings.credential_provider)
    else:
        paths = (
            settings.ca_path,
            settings.client_key_path or settings.client_certificate_path,
            settings.client_certificate_path,
        )
        ca, key, certificate = (_read_pem(path) for path in paths)
        credentials = grpc.ssl_channel_credentials(ca, certificate and key, certificate)
    return grpc.secure_channel(target, credentials, _CHANNEL_OPTIONS, compression)


def _read_pem(path: str) -> bytes | None:
    return Path(path).read_bytes() if path else None


def _classify_error(error: grpc.RpcError) -> ExportError:
    code, retry_after_seconds = error.code(), _read_retry_delay(error)
    reason = f"gRPC status {code.name}: {quote_text(error.details() or '')}"
    # Without RetryInfo, RESOURCE_EXHAUSTED means that the request is too large.
    if code in _RETRYABLE_CODES or (code is grpc.StatusCode.RESOURCE_EXHAUSTED and retry_after_seconds is not None):
        return RetryableExportError(reason, retry_after_seconds or 0)
    return PermanentExportError(reason)


def _read_retry_delay(error: grpc.RpcError) -> float | None:
    """Return the seconds in the `RetryInfo` of `error`, or None if it has none."""
    retry_info = RetryInfo()
    trailers: Any = error.trailing_metadata()  # The stubs do not declare that each item is a tuple.
    for key, value in trailers or ():
        with suppress(DecodeError):
            if key == "grpc-status-details-bin":
                if any(detail.Unpack(retry_info) for detail in Status.FromString(value).details):
                    break
            elif key == "google.rpc.retryinfo-bin":  # Google's servers and the Python SDK use this trailer.
                retry_info.ParseFromString(value)
                break
    else:
        return None
    return float(retry_info.retry_delay.ToNanoseconds() / 1e9)
