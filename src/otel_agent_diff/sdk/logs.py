"""Pass log records to a `RunCardProcessor`. Each record joins the run whose span is current."""

import logging
import time
from typing import TYPE_CHECKING, Any, Protocol

from opentelemetry.trace import get_current_span

from otel_agent_diff.dialects.evaluations import is_evaluation_event
from otel_agent_diff.dialects.logs import TEMPLATE_ATTRIBUTES
from otel_agent_diff.formats.python_sdk import build_log_metadata, convert_sdk_log_record
from otel_agent_diff.otel_compat import logs_sdk
from otel_agent_diff.telemetry import LogRecord

if TYPE_CHECKING:
    from opentelemetry.sdk.logs import LogRecordProcessor, ReadWriteLogRecord
else:
    LogRecordProcessor = logs_sdk.LogRecordProcessor

# These loggers describe the telemetry pipeline, not the agent's behavior.
_IGNORED_LOGGERS = ("opentelemetry.sdk", "opentelemetry.exporter", "otel_agent_diff")
# OpenTelemetry severity numbers, indexed by `levelno // 10`.
_SEVERITIES = (1, 5, 9, 13, 17, 21)


class LogSink(Protocol):
    """A destination for log records, such as a `RunCardProcessor`. A `record` of None counts as dropped."""

    def add_log(self, trace_id: int, record: LogRecord | None) -> None: ...
    def force_flush(self, timeout_millis: float = ...) -> bool: ...


class RunCardLogProcessor(LogRecordProcessor):
    """Passes the records of a `LoggerProvider` to `cards`. Some instrumentations emit all content as log events."""

    def __init__(self, cards: LogSink) -> None:
        self._sink = cards

    def on_emit(self, log_record: "ReadWriteLogRecord") -> None:
        raw_record = log_record.log_record
        # An evaluation that runs later may refer to its run only by a response id.
        if (trace_id := raw_record.trace_id or 0) or is_evaluation_event(raw_record.event_name, raw_record.attributes):
            try:
                record = convert_sdk_log_record(log_record)
            except Exception:
                self._sink.add_log(trace_id, None)
            else:
                if not record.scope.startswith(_IGNORED_LOGGERS):
                    self._sink.add_log(trace_id, record)

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        return self._sink.force_flush(timeout_millis)

    def shutdown(self, *_: Any, **__: Any) -> None:
        """Do nothing: the tracer provider shuts the span processor down."""


class RunCardLogHandler(logging.Handler):
    """Passes standard `logging` records to `cards`.

    A message template is kept without its arguments. A message without arguments is kept only as a digest.
    """

    def __init__(self, cards: LogSink, level: int = logging.NOTSET) -> None:
        super().__init__(level)
        self._sink = cards

    def createLock(self) -> None:
        """Create no lock: `emit` only appends to a thread-safe queue."""
        self.lock = None

    def handle(self, record: logging.LogRecord) -> bool:
        if passes_filters := bool(self.filter(record)):
            self.emit(record)
        return passes_filters

    def emit(self, record: logging.LogRecord) -> None:
        context = get_current_span().get_span_context()
        if not context.is_valid or (record.name or "").startswith(_IGNORED_LOGGERS):
            return
        try:
            is_template = bool(record.args) and isinstance(record.msg, str)
            attributes = {TEMPLATE_ATTRIBUTES[0]: record.msg} if is_template else {}
            if record.exc_info and record.exc_info[0]:
                attributes["exception.type"] = record.exc_info[0].__name__
            converted_record = LogRecord(
                metadata=build_log_metadata(context.trace_id, context.span_id, time.time_ns()),
                event_name="",
                severity=_SEVERITIES[min(max(record.levelno, 0) // 10, len(_SEVERITIES) - 1)],
                severity_text="",
                body=None if is_template else str(record.msg),
                attributes=attributes,
                scope=record.name,
            )
            self._sink.add_log(context.trace_id, converted_record)
        except Exception:
            self._sink.add_log(context.trace_id, None)
