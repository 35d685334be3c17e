"""Request JSON from a backend, with timeouts, retries, redirects and a size limit.

Every failure is an `InputError` that contains no credential.
"""

import ssl
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import count
from typing import Any, NamedTuple

import httpx2
import msgspec

from otel_agent_diff.backends.credentials import Credential, merge_headers
from otel_agent_diff.backends.urls import parse_url
from otel_agent_diff.environment import get_ca_bundle_path
from otel_agent_diff.errors import InputError
from otel_agent_diff.export.connections import MAX_REDIRECTS, create_tls_context, find_proxy, resolve_redirect
from otel_agent_diff.export.retry import RETRYABLE_STATUSES, compute_retry_delay, read_retry_delay
from otel_agent_diff.formats.framing import repair_json
from otel_agent_diff.formats.stream import ByteStream

DEFAULT_TIMEOUT_SECONDS = 30
MAX_RESPONSE_BYTES = 2**28
MAX_ATTEMPTS = 5
MAX_RETRY_DELAY_SECONDS = 120

_MAX_INITIAL_ATTEMPTS = 2  # A server that has never responded is more likely misnamed than overloaded.
_MAX_QUOTED_LENGTH = 300
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_NOT_FOUND_STATUSES = (404, 405, 410, 501)
_ERROR_KEYS = ("error", "error_code")
_HEADERS = {"accept": "application/json", "accept-encoding": "gzip", "user-agent": "otel-agent-diff"}

type Parameters = Mapping[str, str | int | list[str]]


class ResponseError(InputError):
    """The server responded, but not with the expected data."""


class NotFoundError(ResponseError):
    """The server has no such trace, project or API."""

    body = b""  # That of the response. It may contain a credential.


class HtmlResponseError(ResponseError):
    """The server responded with a page of its UI, or with a sign-in page."""


class AuthenticationError(ResponseError):
    """The server requires a credential, or rejected it."""


class _Response(NamedTuple):
    origin: str  # After any redirect.
    status: int
    headers: Mapping[str, str]
    body: bytes


class ApiClient:
    """A client of the API under `base_url`. `credential_hint` tells the user how to authenticate."""

    def __init__(
        self, base_url: str, credentials: Sequence[Credential], credential_hint: str, timeout_seconds: float
    ) -> None:
        self.base_url = base_url
        self._credentials = credentials
        self._credential_hint = credential_hint
        self._timeout_seconds = timeout_seconds
        self._has_response = False
        # Unlike `httpx2.Client`, a transport keeps no cookies and does not log requests.
        self._pools_by_origin: dict[str, httpx2.HTTPTransport] = {}

    def close(self) -> None:
        while self._pools_by_origin:
            self._pools_by_origin.popitem()[1].close()

    def request_json(self, path: str, parameters: Parameters | None = None, *, body: object = None) -> Any:
        """GET `path`, or POST the query `body` to it, and return the parsed response."""
        response = self._send_with_retries(path, parameters, body)
        subject = f"{self.base_url}{path}"
        if response.status != httpx2.codes.OK:
            raise self._build_status_error(subject, response)
        if response.body.lstrip().startswith(b"<"):
            raise HtmlResponseError(
                f"{subject} returned an HTML page instead of JSON.",
                f"check that the URL is a trace backend's; if it requires a sign-in, {self._credential_hint}",
            )
        try:
            try:
                document = msgspec.json.decode(response.body)
            except msgspec.DecodeError:
                document = msgspec.json.decode(repair_json(response.body))
        except (ValueError, RecursionError):
            raise ResponseError(
                f"{subject} returned {len(response.body):,} bytes that are not valid JSON.",
                "check that the URL is a trace backend's, and that no proxy truncates its responses",
            ) from None
        # A gateway may send an error with status 200, which would pass for a listing without results.
        if type(document) is dict and any(map(document.get, _ERROR_KEYS)):
            raise self._build_status_error(subject, response)
        return document

    def convert_response[Model](self, document: Any, model: type[Model]) -> Model:
        """Return the parsed response `document` as `model`. Raises `ResponseError` if it has another structure."""
        try:
            return msgspec.convert(document, model, strict=False)
        except (ValueError, OverflowError) as error:
            raise ResponseError(
                f"{self.base_url} returned JSON with an unexpected structure: {self._redact_text(str(error))}.",
                "check the URL; docs/reference/backends.md lists the supported APIs",
            ) from None

    def _send_with_retries(self, path: str, parameters: Parameters | None, body: object) -> _Response:
        attempts = count(1)
        while True:
            attempt, retry_after_seconds = next(attempts), 0.0
            try:
                response = self._follow_redirects(httpx2.URL(self.base_url + path, params=parameters), body)
            except (httpx2.InvalidURL, UnicodeError):
                raise InputError(
                    f"the request to {self.base_url} is too long, or has an invalid host or character.",
                    "check the URL and the query values",
                ) from None
            except httpx2.RequestError as error:
                if attempt >= (MAX_ATTEMPTS if self._has_response else _MAX_INITIAL_ATTEMPTS):
                    raise self._build_transport_error(error, attempt) from None
            else:
                if response.status not in RETRYABLE_STATUSES:
                    return response
                retry_after_seconds = read_retry_delay(response.headers)
                if attempt >= MAX_ATTEMPTS or retry_after_seconds > MAX_RETRY_DELAY_SECONDS:
                    raise self._build_unavailable_error(response, attempt, retry_after_seconds)
            time.sleep(compute_retry_delay(attempt, retry_after_seconds))

    def _follow_redirects(self, url: httpx2.URL, body: object) -> _Response:
        deadline = time.monotonic() + self._timeout_seconds
        for _ in range(MAX_REDIRECTS + 1):
            response = self._send_once(url, body, deadline)
            if response.status not in _REDIRECT_STATUSES or "location" not in response.headers:
                return response
            if (target := resolve_redirect(url, response.headers["location"])) is None:
                break
            url = target
        raise ResponseError(
            f"{self.base_url} redirected to an invalid URL, from HTTPS to HTTP, or more than {MAX_REDIRECTS} times.",
            f"pass the final URL; if it requires a sign-in, {self._credential_hint}",
        )

    def _send_once(self, url: httpx2.URL, body: object, deadline: float) -> _Response:
        origin = parse_url(f"{url.scheme}://{url.netloc.decode()}").origin
        request = httpx2.Request(
            "GET" if body is None else "POST",
            url,
            headers=_HEADERS | merge_headers(self._credentials, origin),
            json=body,
            extensions={"timeout": httpx2.Timeout(max(deadline - time.monotonic(), 0.001)).as_dict()},
        )
        if origin not in self._pools_by_origin:
            self._pools_by_origin[origin] = _create_pool(url)
        with closing(self._pools_by_origin[origin].handle_request(request)) as response:
            self._has_response = True
            content = ByteStream(self._iter_body(response, deadline), self.base_url).read_remainder()
            return _Response(origin, response.status_code, response.headers, content)

    def _iter_body(self, response: httpx2.Response, deadline: float) -> Iterator[bytes]:
        self._check_response_size(int(response.headers.get("content-length", 0)))
        byte_count = 0
        for chunk in response.iter_bytes():
            byte_count += len(chunk)
            self._check_response_size(byte_count)
            if time.monotonic() > deadline:  # The socket's timeout applies to each read, not to their sum.
                raise httpx2.ReadTimeout("the deadline has passed")
            yield chunk

    def _check_response_size(self, byte_count: int) -> None:
        if byte_count > MAX_RESPONSE_BYTES:
            raise ResponseError(
                f"a response of {self.base_url} exceeds the limit of {MAX_RESPONSE_BYTES >> 20} MiB.",
                "download the trace to a file and pass that, or narrow the search",
            )

    def _build_transport_error(self, error: httpx2.RequestError, attempt_count: int) -> InputError:
        if isinstance(error, httpx2.TimeoutException):
            return InputError(
                f"{self.base_url} did not respond within {self._timeout_seconds:g} s, in {attempt_count} attempts.",
                "check the server, or use `otel-agent-diff fetch` with a higher --timeout",
            )
        return InputError(
            f"the request to {self.base_url} failed {attempt_count} times: {self._redact_text(str(error))}.",
            "check the URL, and that the server is running; SSL_CERT_FILE names a private certificate authority",
        )

    def _build_unavailable_error(self, response: _Response, attempt_count: int, delay_seconds: float) -> InputError:
        is_throttled = response.status == httpx2.codes.TOO_MANY_REQUESTS
        problem = f"{self.base_url} is {'limiting the request rate' if is_throttled else 'unavailable'}"
        if delay_seconds > MAX_RETRY_DELAY_SECONDS:
            detail = f"with Retry-After {delay_seconds:,.0f} s, above the limit of {MAX_RETRY_DELAY_SECONDS} s"
        else:
            detail = f"after {attempt_count} attempts"
        return InputError(f"{problem}: HTTP status {response.status} {detail}.", "run the command again later")

    def _build_status_error(self, subject: str, response: _Response) -> ResponseError:
        problem = f"{subject} returned HTTP status {response.status}"
        if response.status in (httpx2.codes.UNAUTHORIZED, httpx2.codes.FORBIDDEN):
            return AuthenticationError(f"{problem}: {self._describe_credentials(response)}.", self._credential_hint)
        text = response.body.decode(errors="replace").strip()
        if text and not text.startswith("<"):
            problem += f": {self._redact_text(text)}"
        if response.status in _NOT_FOUND_STATUSES:
            error = NotFoundError(f"{problem}.", "check the URL, and the name of the service, project or experiment")
            error.body = response.body
            return error
        return ResponseError(f"{problem}.", "check the URL and the options, and the server's log")

    def _describe_credentials(self, response: _Response) -> str:
        sent_sources = [item.source for item in self._credentials if item.is_valid_for(response.origin)]
        if sent_sources:
            return f"it rejected {' and '.join(dict.fromkeys(sent_sources))}"
        reasons = (f"; {item.source} is configured for {item.origin or 'no server'}" for item in self._credentials)
        return f"no credential was sent to {response.origin}{''.join(reasons)}"

    def _redact_text(self, text: str) -> str:
        """Remove the secrets from `text`, which comes from the server, and then truncate it."""
        secrets = (secret for credential in self._credentials for secret in credential.secrets if secret)
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "[redacted]")
        return text[:_MAX_QUOTED_LENGTH].rstrip(".")


def _create_pool(url: httpx2.URL) -> httpx2.HTTPTransport:
    ca_path = get_ca_bundle_path()
    try:
        # Loading the CA certificates is slow, and HTTP does not use them.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if url.scheme == "http" else create_tls_context(ca_path)
    except OSError as error:
        raise InputError(
            f"cannot load the CA certificates: {error.strerror}.",
            "check REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE and SSL_CERT_FILE",
        ) from None
    return httpx2.HTTPTransport(verify=context, proxy=find_proxy(url))
