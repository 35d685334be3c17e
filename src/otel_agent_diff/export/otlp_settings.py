"""Resolve the settings of an OTLP client from its arguments and the OTEL_EXPORTER_OTLP_* variables.

The credentials that the environment configures are sent only to the endpoint that the environment configures.
"""

import logging
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, Literal
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

from otel_agent_diff.environment import get_otlp_credential_provider, get_otlp_setting, get_otlp_signal_endpoint

USER_AGENT = "otel-agent-diff"

_PROTOCOL_BY_PORT = {4317: "grpc", 4318: "http/protobuf"}
_DEFAULT_TIMEOUT_SECONDS = 10
_MAX_TIMEOUT_SECONDS = 86_400  # Sockets and gRPC reject an infinite timeout.
_logger = logging.getLogger("otel_agent_diff")

type Signal = Literal["traces", "logs"]


@dataclass(frozen=True, kw_only=True, repr=False)  # A repr would show credentials.
class ClientSettings:
    """The settings of one client. A path or name that is not configured is empty."""

    signal: Signal
    is_grpc: bool
    endpoint: str
    headers: Mapping[str, str]
    timeout_seconds: float
    compression: str
    ca_path: str
    client_certificate_path: str
    client_key_path: str
    credential_provider: str


def resolve_settings(
    signal: Signal, endpoint: str | None, protocol: str | None, headers: Mapping[str, str], timeout: float | None
) -> ClientSettings:
    """Complete the arguments from the environment. Raise `ValueError` if the protocol, URL or a header is invalid."""

    def get_credential_setting(name: str) -> str:
        return "" if endpoint else get_otlp_setting(signal, name)

    is_grpc = select_protocol(signal, endpoint, protocol) == "grpc"
    provider = None if endpoint else get_otlp_credential_provider(signal, "grpc" if is_grpc else "http")
    environment_headers = parse_env_headers(get_credential_setting("HEADERS"), liberal=True)
    return ClientSettings(
        signal=signal,
        is_grpc=is_grpc,
        endpoint=(
            endpoint or get_otlp_setting(signal, "ENDPOINT") or "http://localhost:4317"
            if is_grpc
            else _resolve_http_url(signal, endpoint)
        ),
        headers=_normalize_headers({**environment_headers, **headers}, is_grpc),
        timeout_seconds=min(timeout or _read_timeout(signal), _MAX_TIMEOUT_SECONDS),
        compression=_read_compression(signal),
        ca_path=get_otlp_setting(signal, "CERTIFICATE"),
        client_certificate_path=get_credential_setting("CLIENT_CERTIFICATE"),
        client_key_path=get_credential_setting("CLIENT_KEY"),
        credential_provider=provider or "",
    )


def select_protocol(signal: str, endpoint: str | None, protocol: str | None) -> str:
    """Return `protocol`, or else infer it from the port of `endpoint` and then from the environment."""
    selected = (
        protocol
        or _infer_protocol(endpoint or "")
        or get_otlp_setting(signal, "PROTOCOL")
        or _infer_protocol(endpoint or get_otlp_setting(signal, "ENDPOINT"))
        or "http/protobuf"
    )
    # A receiver of http/json accepts protobuf at the same URL.
    if selected not in ("grpc", "http", "http/protobuf", "http/json"):
        raise ValueError(f"the OTLP protocol must be 'grpc' or 'http/protobuf', not {selected!r}")
    return selected


def load_provider_credentials(name: str) -> Any:
    """Call the SDK credential provider `name`, which returns an HTTP session or gRPC channel credentials."""
    for entry_point in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
        return entry_point.load()()
    raise LookupError(f"the OTLP credential provider {name!r} is not installed")


def _infer_protocol(endpoint: str) -> str | None:
    return _PROTOCOL_BY_PORT.get(urlsplit(endpoint if "//" in endpoint else f"//{endpoint}").port or 0)


def _resolve_http_url(signal: str, endpoint: str | None) -> str:
    url = urlsplit(endpoint or get_otlp_setting(signal, "ENDPOINT") or "http://localhost:4318")
    if url.scheme not in ("http", "https") or not url.hostname:  # The URL may contain a credential, so it is not shown.
        raise ValueError("an OTLP/HTTP endpoint must start with http:// or https://; for gRPC, pass protocol='grpc'")
    if not endpoint and get_otlp_signal_endpoint(signal):
        return url.geturl()
    base_path = url.path.rstrip("/").removesuffix("/v1/traces").removesuffix("/v1/logs")
    return url._replace(path=f"{base_path}/v1/{signal}").geturl()


def _normalize_headers(headers: Mapping[str, str], is_grpc: bool) -> dict[str, str]:
    normalized = {name.lower(): value.strip() for name, value in headers.items()}
    # The error of a transport library would quote the values, which may be credentials.
    for name, value in normalized.items():
        if is_grpc and not re.fullmatch(r"[0-9a-z_.-]+", name):
            raise ValueError(f"the gRPC header name {name!r} may contain only letters, digits, '_', '.' and '-'")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"the value of the OTLP header {name!r} may contain only printable ASCII characters")
    return normalized


def _read_timeout(signal: str) -> float:
    """Read the timeout in seconds, the unit of the Python SDK, which shares the variable."""
    text = get_otlp_setting(signal, "TIMEOUT")
    try:
        seconds = float(text or _DEFAULT_TIMEOUT_SECONDS)
    except ValueError:
        seconds = math.nan
    if seconds > 0:
        return seconds
    _logger.warning("The OTLP timeout %r is not a positive number; using %d seconds", text, _DEFAULT_TIMEOUT_SECONDS)
    return _DEFAULT_TIMEOUT_SECONDS


def _read_compression(signal: str) -> str:
    compression = get_otlp_setting(signal, "COMPRESSION").lower()
    if compression in ("gzip", "deflate"):
        return compression
    if compression not in ("", "none"):
        _logger.warning("The OTLP compression %r is not gzip, deflate or none; using none", compression)
    return ""
