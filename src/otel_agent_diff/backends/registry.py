"""Select the backend for a URL: by its path, or else by probing the server."""

from collections.abc import Iterator
from contextlib import closing

from otel_agent_diff.backends.base import Backend, Route
from otel_agent_diff.backends.client import DEFAULT_TIMEOUT_SECONDS, AuthenticationError, ResponseError
from otel_agent_diff.backends.jaeger import Jaeger
from otel_agent_diff.backends.langfuse import Langfuse
from otel_agent_diff.backends.mlflow import MLflow
from otel_agent_diff.backends.phoenix import Phoenix
from otel_agent_diff.backends.tempo import Tempo
from otel_agent_diff.backends.urls import BackendUrl, parse_url, redact_url
from otel_agent_diff.backends.zipkin import Zipkin
from otel_agent_diff.errors import InputError
from otel_agent_diff.telemetry import Record

BACKENDS: tuple[type[Backend], ...] = (MLflow, Langfuse, Phoenix, Tempo, Jaeger, Zipkin)


def read_url(text: str, format_names: set[str]) -> Iterator[Record]:
    """Yield the records of the traces that the URL `text` names, and add their format to `format_names`."""
    url = parse_url(text)
    backend = _match_backend(url, BACKENDS, DEFAULT_TIMEOUT_SECONDS)
    if backend is None or not backend.route.trace_ids:
        raise InputError(
            f"{redact_url(text)} is not the URL of a trace in Jaeger, Tempo, Zipkin, Phoenix, Langfuse or MLflow.",
            "open one trace in the browser and pass its URL in quotes, or save many with `otel-agent-diff fetch URL`",
        )
    with closing(backend.client):
        for trace_id in backend.route.trace_ids:
            trace = backend.fetch_trace(trace_id)
            format_names |= trace.format_names
            yield from trace.records


def select_backend(url: BackendUrl, name: str | None, timeout_seconds: float) -> Backend:
    """Return the backend at `url`, which is of the kind `name` if that is set. The caller closes its client."""
    classes = tuple(backend_class for backend_class in BACKENDS if name in (None, backend_class.name))
    if backend := _match_backend(url, classes, timeout_seconds):
        return backend
    route = Route(url.path.partition("/#")[0])
    return classes[0](url, route, timeout_seconds) if name else _probe_backends(url, route, timeout_seconds)


def _match_backend(url: BackendUrl, classes: tuple[type[Backend], ...], timeout_seconds: float) -> Backend | None:
    matches = [(route, backend_class) for backend_class in classes if (route := backend_class.parse_route(url))]
    if not matches:
        return None
    # Several can match, as in /api/v2/traces/ID and /traces/ID. The longer pattern leaves the shorter prefix.
    route, backend_class = min(matches, key=lambda match: (not match[0].trace_ids, len(match[0].prefix)))
    return backend_class(url, route, timeout_seconds)


def _probe_backends(url: BackendUrl, route: Route, timeout_seconds: float) -> Backend:
    def is_likely(backend_class: type[Backend]) -> bool:
        is_configured = any(credential.is_valid_for(url.origin) for credential in backend_class.read_credentials())
        return is_configured or url.origin.endswith(f":{backend_class.default_port}")

    authentication_errors = []
    for backend_class in sorted(BACKENDS, key=is_likely, reverse=True):
        backend = backend_class(url, route, timeout_seconds)
        try:
            with closing(backend.client):
                if backend.probe_server():
                    return backend
        except AuthenticationError as error:
            if is_likely(backend_class):
                raise
            authentication_errors.append(error)
        except ResponseError:
            continue
    if len(authentication_errors) == 1:
        raise authentication_errors[0]
    base_url, names = url.origin + route.prefix, ", ".join(sorted(backend_class.name for backend_class in BACKENDS))
    if authentication_errors:
        raise InputError(
            f"{base_url} requires a credential (HTTP status 401 or 403), so its kind of backend is unknown.",
            f"add --backend with one of {names} to see the variables to set",
        )
    raise InputError(
        f"{base_url} does not respond like any supported backend.",
        f"pass the address of the backend's UI or query API, or add --backend with one of {names}",
    )
