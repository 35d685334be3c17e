"""Send one export request over OTLP/HTTP, and classify its response.

Headers, URL credentials, the client certificate and the credential provider are used only for the endpoint's origin.
"""

import gzip
import ssl
import time
import zlib
from base64 import b64encode
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import NamedTuple

import httpx2
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status

from otel_agent_diff.environment import get_ca_bundle_path
from otel_agent_diff.export.connections import MAX_REDIRECTS, create_tls_context, find_proxy, resolve_redirect
from otel_agent_diff.export.errors import ExportError, PermanentExportError, RetryableExportError
from otel_agent_diff.export.otlp_client import MAX_RESPONSE_BYTES, ExportResponse, create_empty_response, quote_text
from otel_agent_diff.export.otlp_settings import USER_AGENT, ClientSettings, load_provider_credentials
from otel_agent_diff.export.retry import RETRYABLE_STATUSES, read_retry_delay

_REDIRECT_STATUSES = (307, 308)  # The other redirects turn a POST into a GET, whose success delivers nothing.
_CHUNK_BYTES = 2**16


class _Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class HttpTransport:
    """HTTP connections to the endpoint in `settings`, and to the targets of its redirects."""

    def __init__(self, settings: ClientSettings) -> None:
        self._settings = settings
        url = httpx2.URL(settings.endpoint)
        self._url = url.copy_with(username=None, password=None)
        self._public_headers = {"content-type": "application/x-protobuf", "user-agent": USER_AGENT}
        if settings.compression:
            self._public_headers["content-encoding"] = settings.compression
        self._endpoint_headers = {**self._public_headers, **settings.headers}
        if url.userinfo:
            user_and_password = f"{url.username}:{url.password}".encode()
            self._endpoint_headers["authorization"] = f"Basic {b64encode(user_and_password).decode()}"
        provider = settings.credential_provider
        self._provider_session = load_provider_credentials(provider) if provider else None
        # Unlike `httpx2.Client`, a transport does not log each request to the application's log.
        self._endpoint_pool = self._create_pool(self._url)

    def send_request(self, body: bytes, timeout_seconds: float) -> ExportResponse:
        """Make one attempt to send `body`, following redirects. Raise `ExportError` if the status is not 2xx."""
        deadline = time.monotonic() + timeout_seconds
        if self._settings.compression:
            body = gzip.compress(body) if self._settings.compression == "gzip" else zlib.compress(body)
        url = self._url
        for _ in range(MAX_REDIRECTS + 1):
            response = self._post_body(url, body, deadline)
            if httpx2.codes.is_success(response.status):
                return _parse_body(response, create_empty_response(self._settings.signal))
            if response.status not in _REDIRECT_STATUSES or "location" not in response.headers:
                raise _classify_response(response)
            if (target := resolve_redirect(url, response.headers["location"])) is None:
                raise PermanentExportError(
                    "the endpoint redirected the request to an invalid URL, or from HTTPS to HTTP"
                )
            url = target
        raise PermanentExportError(f"the endpoint redirected the request more than {MAX_REDIRECTS} times")

    def _post_body(self, url: httpx2.URL, body: bytes, deadline: float) -> _Response:
        is_trusted = self._is_endpoint_origin(url)
        if is_trusted and self._provider_session:
            return self._post_with_provider(url, body, deadline)
        headers = self._endpoint_headers if is_trusted else self._public_headers
        timeouts = httpx2.Timeout(_get_remaining_seconds(deadline)).as_dict()
        request = httpx2.Request("POST", url, headers=headers, content=body, extensions={"timeout": timeouts})
        if url == self._url:
            return _send_through_pool(self._endpoint_pool, request, deadline)
        with self._create_pool(url) as pool:
            return _send_through_pool(pool, request, deadline)

    def _post_with_provider(self, url: httpx2.URL, body: bytes, deadline: float) -> _Response:
        """Send through the provider's session, which authenticates only the requests that it sends itself."""
        assert self._provider_session is not None
        settings = self._settings
        certificate_path = settings.client_certificate_path
        with self._provider_session.post(
            str(url),
            data=body,
            headers=self._endpoint_headers,
            timeout=_get_remaining_seconds(deadline),
            verify=settings.ca_path or None,
            cert=(certificate_path, settings.client_key_path or certificate_path) if certificate_path else None,
            allow_redirects=False,
            stream=True,
        ) as response:
            response_body = _read_body(response.iter_content(_CHUNK_BYTES), deadline)
            return _Response(response.status_code, response.headers, response_body)

    def _is_endpoint_origin(self, url: httpx2.URL) -> bool:
        # A default port is None, so the upgrade from http://host to https://host keeps the credentials.
        return (url.host, url.port) == (self._url.host, self._url.port)

    def _create_pool(self, url: httpx2.URL) -> httpx2.HTTPTransport:
        if url.scheme == "http":  # Loading the CA certificates is slow, and this context is never used.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        else:
            context = _create_tls_context(self._settings, self._is_endpoint_origin(url))
        return httpx2.HTTPTransport(verify=context, proxy=find_proxy(url))


def _create_tls_context(settings: ClientSettings, has_client_certificate: bool) -> ssl.SSLContext:
    path = settings.ca_path or get_ca_bundle_path()
    try:
        context = create_tls_context(path)
        if has_client_certificate and (path := settings.client_certificate_path):
            context.load_cert_chain(path, settings.client_key_path or None, password="")
    except OSError as error:
        raise RetryableExportError(f"cannot load the certificate {path}: {error.strerror}") from None
    return context


def _send_through_pool(pool: httpx2.HTTPTransport, request: httpx2.Request, deadline: float) -> _Response:
    with closing(pool.handle_request(request)) as response:
        return _Response(response.status_code, response.headers, _read_body(response.iter_bytes(), deadline))


def _get_remaining_seconds(deadline: float) -> float:
    if (remaining_seconds := deadline - time.monotonic()) <= 0:
        raise RetryableExportError("the response did not arrive within the timeout")
    return remaining_seconds


def _read_body(chunks: Iterable[bytes], deadline: float) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > MAX_RESPONSE_BYTES:
            raise PermanentExportError(f"the response body exceeds the limit of {MAX_RESPONSE_BYTES >> 20} MiB")
        _get_remaining_seconds(deadline)  # The socket's timeout applies to each read, not to their sum.
    return bytes(body)


def _parse_body[Body: Message](response: _Response, message: Body) -> Body:
    """Parse the body into `message`. Proxies and some backends send other content, which leaves `message` empty."""
    try:
        if "json" in response.headers.get("content-type", "").lower():
            json_format.Parse(response.body, message, ignore_unknown_fields=True)
        else:
            message.ParseFromString(response.body)
    except (DecodeError, json_format.ParseError, UnicodeDecodeError):
        message.Clear()
    return message


def _classify_response(response: _Response) -> ExportError:
    detail = _parse_body(response, Status()).message or response.body.decode(errors="replace").strip()
    reason = f"HTTP status {response.status}" + (f": {quote_text(detail)}" if detail else "")
    if response.status in RETRYABLE_STATUSES:
        return RetryableExportError(reason, read_retry_delay(response.headers))
    return PermanentExportError(reason)
