"""Capture the spans and log records of one test body, in any thread, task or trace, as one card.

A span processor cannot do this: it cannot be removed from a provider, and only the application may set the global
provider. So this module, and no other, patches the SDK's classes for the duration of a test.
"""

import contextvars
import logging
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

import pytest
from msgspec.structs import replace
from opentelemetry import trace as trace_api
from opentelemetry.sdk.trace import Span, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from otel_agent_diff import telemetry
from otel_agent_diff.card.builder import build_card, create_digester
from otel_agent_diff.card.model import ContentLevel, RunCard
from otel_agent_diff.card.serialization import seal_card
from otel_agent_diff.dialects.evaluations import is_evaluation_log
from otel_agent_diff.errors import InputError
from otel_agent_diff.formats.python_sdk import convert_sdk_span
from otel_agent_diff.ingest.accumulator import TraceAccumulator
from otel_agent_diff.ingest.completeness import (
    MISSING_ANCESTOR_ISSUES,
    CompletenessIssue,
    describe_issues,
    find_completeness_issues,
)
from otel_agent_diff.ingest.digesting import digest_traces
from otel_agent_diff.otel_compat import logs_api, logs_sdk
from otel_agent_diff.report.text import pluralize
from otel_agent_diff.sdk.context import watch_files
from otel_agent_diff.sdk.logs import LogSink, RunCardLogHandler, RunCardLogProcessor
from otel_agent_diff.telemetry import LogRecord
from otel_agent_diff.values.hashing import Hasher

_NO_RUN_HINT = (
    "run the agent in the test's body, not in a fixture or another process, with its instrumentation enabled "
    "(for Pydantic AI, Agent.instrument_all()); check that neither a sampler nor OTEL_SDK_DISABLED drops its spans"
)

type SpanSource = Callable[[], Iterable[telemetry.Span]]

# Spans of work that outlived its test. Their descendants are excluded from later tests.
_excluded_spans: WeakSet[trace_api.Span] = WeakSet()


class SpanCapture(LogSink):
    """The spans and log records of one test."""

    def __init__(self, setup_time_ns: int, list_fallback_spans: SpanSource) -> None:
        """Exclude descendants of spans that started before `setup_time_ns`, in nanoseconds since the epoch.

        `list_fallback_spans` supplies the run if no captured span belongs to an agent.
        """
        self._list_fallback_spans = list_fallback_spans
        self._setup_time_ns = setup_time_ns
        self._enclosing_span = trace_api.get_current_span()  # A fixture of any scope may hold a span around the test.
        self._spans: dict[Span, None] = {}  # An ordered set.
        self._logs: list[tuple[int, LogRecord | None]] = []
        self._excluded_span_count = 0

    def start_capture(self, watched_directory: Path | None) -> ExitStack:
        """Capture telemetry, and file changes in `watched_directory`, until the returned stack is closed.

        This is not a `contextmanager`, which fails when the test raises a frozen exception.
        """
        with ExitStack() as stack:
            patch = pytest.MonkeyPatch()
            stack.callback(patch.undo)
            _patch_tracing(self, patch)
            _patch_log_events(RunCardLogProcessor(self), patch)
            _patch_standard_logging(RunCardLogHandler(self), patch)
            if watched_directory:
                context = contextvars.Context()  # Keeps the watcher's span from becoming a parent.
                watcher = watch_files(watched_directory, tracer_provider=_get_fallback_tracer_provider())
                context.run(watcher.__enter__)
                stack.callback(context.run, watcher.__exit__, None, None, None)
            return stack.pop_all()

    def add_span(self, span: Span, parent: trace_api.Span) -> None:
        """Capture `span`, unless `parent` belongs to work that started before the test."""
        is_older = isinstance(parent, Span) and (parent.start_time or 0) < self._setup_time_ns
        if parent in _excluded_spans or (is_older and parent is not self._enclosing_span and parent not in self._spans):
            _excluded_spans.add(span)
            self._excluded_span_count += 1
        else:
            self._spans[span] = None

    def add_log(self, trace_id: int, record: LogRecord | None) -> None:
        self._logs.append((trace_id, record))

    def force_flush(self, timeout_millis: float = 0) -> bool:
        """Return True: records are captured synchronously."""
        return True

    def has_agent_spans(self) -> bool:
        return _has_agent_steps(self._accumulate_records())

    def build_card(self, case: str, content: ContentLevel, hasher: Hasher) -> RunCard:
        """Return one sealed card, named `case`, for all captured traces."""
        accumulator = self._accumulate_records()
        if not _has_agent_steps(accumulator):
            for span in self._list_fallback_spans():
                accumulator.add_record(span)
        for trace in accumulator.traces.values():
            trace.merge_turn_details()
        traces = [
            trace
            for trace in accumulator.traces.values()
            if trace.steps or trace.file_changes or trace.probes or trace.logs or trace.cases or trace.lost_count
        ]
        if not _has_agent_steps(accumulator):
            raise InputError(f"the test recorded no agent run: {self._describe_spans(accumulator)}.", _NO_RUN_HINT)
        # The last trace determines the outcome, so it must not be one that only cleaned up after the agent.
        traces.sort(key=lambda trace: trace.has_agent_steps)
        # The test is one run, so it has every evaluation, whichever trace that was recorded in.
        traces[-1].evaluations.update(*(trace.evaluations for trace in accumulator.traces.values()))
        issues = find_completeness_issues(traces, tolerated=MISSING_ANCESTOR_ISSUES)
        if not all(span.end_time for trace in traces for span in trace.spans.values()):
            issues.insert(0, CompletenessIssue.TEST_ENDED)
        digester = create_digester(content, hasher)
        card = build_card(
            digest_traces(traces, digester), digester, describe_issues(issues), include_trace_count_note=False
        )
        return seal_card(replace(card, case=case))

    def _accumulate_records(self) -> TraceAccumulator:
        # Iterate over copies, because other threads may still be adding to the originals.
        accumulator, spans = TraceAccumulator(), list(map(convert_sdk_span, self._spans.copy()))
        for span in spans:
            accumulator.add_record(span)
        span_ids = {span.metadata.span_id for span in spans}
        for trace_id, record in self._logs.copy():
            if record and (record.metadata.span_id in span_ids or (not trace_id and is_evaluation_log(record))):
                accumulator.add_record(record)
            elif not record and (trace := accumulator.traces.get(f"{trace_id:032x}")):
                trace.lost_count += 1
        return accumulator

    def _describe_spans(self, accumulator: TraceAccumulator) -> str:
        scopes = ", ".join(scope for scope in accumulator.non_agent_span_counts if scope != "otel_agent_diff")
        text = f"its spans, from {scopes}, hold no agent, model turn or tool call" if scopes else "it started no span"
        if self._excluded_span_count:
            text += f", apart from {pluralize(self._excluded_span_count, 'span')} of work that began before it"
        return text


def _has_agent_steps(accumulator: TraceAccumulator) -> bool:
    return any(trace.has_agent_steps for trace in accumulator.traces.values())


@cache
def _get_fallback_tracer_provider() -> TracerProvider:
    """Return the provider that is used while the application has no global one. It has no exporter."""
    limits = SpanLimits(max_span_attributes=SpanLimits.UNSET)
    return TracerProvider(ALWAYS_ON, shutdown_on_exit=False, span_limits=limits)


@cache
def _get_fallback_logger_provider() -> Any:
    return logs_sdk.LoggerProvider(shutdown_on_exit=False)


def _patch_tracing(capture: SpanCapture, patch: pytest.MonkeyPatch) -> None:
    original_start, get_original_tracer = Span.start, vars(trace_api.ProxyTracer)["_tracer"].fget

    def capture_and_start(span: Span, start_time: int | None = None, parent_context: Any = None) -> None:
        capture.add_span(span, trace_api.get_current_span(parent_context))
        original_start(span, start_time, parent_context)

    def get_tracer(proxy: Any) -> Any:
        if not isinstance(trace_api.get_tracer_provider(), trace_api.ProxyTracerProvider):
            return get_original_tracer(proxy)
        provider = _get_fallback_tracer_provider()
        return provider.get_tracer(proxy._instrumenting_module_name, proxy._instrumenting_library_version)

    patch.setattr(Span, "start", capture_and_start)
    patch.setattr(trace_api.ProxyTracer, "_tracer", property(get_tracer))


def _patch_log_events(processor: RunCardLogProcessor, patch: pytest.MonkeyPatch) -> None:
    initial_provider = logs_api.get_logger_provider()
    if type(initial_provider).__name__ == "ProxyLoggerProvider":  # The API does not export this class.
        proxy_class = type(initial_provider.get_logger(__name__))
        get_original_logger = vars(proxy_class)["_logger"].fget

        def get_logger(proxy: Any) -> Any:
            if logs_api.get_logger_provider() is not initial_provider:
                return get_original_logger(proxy)
            return _get_fallback_logger_provider().get_logger(proxy._name, proxy._version)

        patch.setattr(proxy_class, "_logger", property(get_logger))
    module = sys.modules[logs_sdk.LoggerProvider.__module__]  # Older SDK releases do not export these classes.
    for processor_class in (module.SynchronousMultiLogRecordProcessor, module.ConcurrentMultiLogRecordProcessor):

        def capture_and_emit(self: Any, log_record: Any, original_on_emit: Any = processor_class.on_emit) -> None:
            processor.on_emit(log_record)
            original_on_emit(self, log_record)

        patch.setattr(processor_class, "on_emit", capture_and_emit)
        patch.setattr(processor_class, "enabled", lambda *_, **__: True, raising=False)


def _patch_standard_logging(handler: RunCardLogHandler, patch: pytest.MonkeyPatch) -> None:
    # A handler on the root logger would miss loggers that do not propagate, and make `logging.basicConfig` a no-op.
    original_call_handlers = logging.Logger.callHandlers

    def capture_and_handle(logger: logging.Logger, record: logging.LogRecord) -> None:
        handler.emit(record)
        original_call_handlers(logger, record)

    patch.setattr(logging.Logger, "callHandlers", capture_and_handle)
