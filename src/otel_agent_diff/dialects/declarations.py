"""Define the records with which `registry` declares dialects, and the capture settings that several of them share."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from otel_agent_diff.observations import Observation
from otel_agent_diff.telemetry import LogRecord, Span

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
OPT_IN_VARIABLE = "OTEL_SEMCONV_STABILITY_OPT_IN"
LATEST_CONVENTIONS = "gen_ai_latest_experimental"

type SpanReader = Callable[[Span], list[Observation] | None]


class Instrumentation(NamedTuple):
    """A library that writes spans: how to recognize it, and its content-capture settings."""

    key: str  # Stored on cards, so it must not change.
    display_name: str
    scope_prefixes: tuple[str, ...] = ()
    scope_names: tuple[str, ...] = ()  # Instrumentation scope names that are too short to match as a prefix.
    capture_environment: Mapping[str, str] = {}  # The environment variables that enable content capture.
    capture_advice: str = ""  # Shown instead of `capture_environment` if setting that is not sufficient.
    advice_by_content: Mapping[str, str] = {}  # Replaces both, if each kind of content has its own setting.
    truncation_advice: str = ""  # Set if the library truncates content at limits of its own.


class Dialect(NamedTuple):
    """A span attribute convention."""

    get_reader: Callable[[], SpanReader]  # Deferred, so that declaring a dialect does not import its module.
    marker_attributes: tuple[str, ...]  # The reader is called only for spans that have one of these.
    instrumentations: tuple[Instrumentation, ...] = ()  # The libraries that write it, recognized by span scope.
    default_instrumentation: Instrumentation | None = None  # Assumed if the span's scope is not recognized.


class LogDialect(NamedTuple):
    """A producer's own log records. Its module has a `read_log`, which returns None to pass a record on."""

    module_name: str
    matches_record: Callable[[LogRecord], bool]
    has_sessions: bool = False  # Its module's `get_session_id` supplies the trace id of a record that has none.


class ResultDialect(NamedTuple):
    """A producer that only the text of its tool results identifies. Its module has an `unwrap_result`."""

    module_name: str
    result_prefixes: tuple[str, ...]
