"""Parse the URL of a backend, and remove its credentials for display."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote, urlsplit

from otel_agent_diff.errors import InputError

# Any other parameter may be a token.
_DISPLAYED_PARAMETERS = frozenset(
    {"trace_id", "trace_ids", "traceId", "traceIds", "peek", "selectedEvaluationId", "selectedTraceId", "panes", "left"}
)
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class BackendUrl:
    origin: str  # In lower case, without a default port.
    path: str  # Percent-encoded, without a trailing slash. It ends with "/#/…" if the fragment is a route.
    parameters: dict[str, list[str]] = field(repr=False)
    user_and_password: tuple[str, str] | None = field(repr=False)

    def match_path(self, route_pattern: str) -> re.Match[str] | None:
        """Match `route_pattern` after the shortest prefix of the path, which is the group `prefix`."""
        return re.fullmatch(f"(?P<prefix>[^#]*?){route_pattern}", self.path)

    def list_values(self, *names: str) -> list[str]:
        """Return the values of the first of the parameters `names` that is present."""
        return next((self.parameters[name] for name in names if name in self.parameters), [])


def parse_url(text: str) -> BackendUrl:
    """Parse `text`. Raises `InputError`, which does not quote it, unless it is an HTTP or HTTPS URL with a host."""
    try:
        parts = urlsplit(text.strip())
        host, port = parts.hostname, parts.port
        text.encode()
    except ValueError:
        host = None
    if not host or parts.scheme not in _DEFAULT_PORTS:
        raise InputError(
            "the URL is invalid: it needs http:// or https://, a host, and a port from 0 to 65535 or none.",
            "copy it from the browser, and percent-encode any / ? # or @ in a password",
        )
    origin = f"{parts.scheme}://{f'[{host}]' if ':' in host else host}"
    route, _, route_query = parts.fragment.partition("?")
    return BackendUrl(
        origin if port in (None, _DEFAULT_PORTS[parts.scheme]) else f"{origin}:{port}",
        parts.path.rstrip("/") + (f"/#{route.rstrip('/')}" if route.startswith("/") else ""),
        parse_qs(f"{parts.query}&{route_query}"),
        None if parts.username is None else (unquote(parts.username), unquote(parts.password or "")),
    )


def redact_url(text: str) -> str:
    """Return the URL `text` without its user, its password and the parameters that do not identify a trace."""
    url = parse_url(text)
    pairs = [pair for pair in re.split("[?&#]", text)[1:] if pair.partition("=")[0] in _DISPLAYED_PARAMETERS]
    return url.origin + url.path + (f"?{'&'.join(pairs)}" if pairs else "")
