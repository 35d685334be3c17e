"""Convert a span or log record to observations: those of its dialect, and those that any record may have."""

__lazy_modules__ = ["otel_agent_diff.dialects"]


from otel_agent_diff.dialects import evaluations, genai, kept_attributes, limits, logs, tool_calls
from otel_agent_diff.dialects.registry import RESULT_DIALECTS, dispatch_span, find_log_dialect, import_dialect
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import STEP_TYPES, CaseMarker, Observation, ToolExecution
from otel_agent_diff.telemetry import LogRecord, Span

CASE_NAME_ATTRIBUTE = "test.case.name"
_CASE_STATUS_ATTRIBUTE = "test.case.result.status"


def observe_span(
    span: Span, case_attribute: str = CASE_NAME_ATTRIBUTE, keep_attributes: tuple[str, ...] = ()
) -> list[Observation]:
    """Return the observations in `span`, including its test case, which is named by `case_attribute`.

    `keep_attributes` names the attributes that cards keep besides the default ones.
    """
    attributes = span.attributes
    limits.record_limit_evidence(span)
    observations = dispatch_span(span)
    for observation in observations:
        if type(observation) is ToolExecution:
            tool_calls.normalize_tool_name(observation, span)
            for module_name, result_prefixes in RESULT_DIALECTS:
                if type(observation.result) is str and observation.result.startswith(result_prefixes):
                    import_dialect(module_name).unwrap_result(observation)
    kept = kept_attributes.read_kept_attributes(
        span, keep_attributes, is_step=bool(observations) and isinstance(observations[0], STEP_TYPES)
    )
    if case_attribute in attributes or _CASE_STATUS_ATTRIBUTE in attributes:
        failed = attributes.get(_CASE_STATUS_ATTRIBUTE) == "fail"
        observations.append(CaseMarker(span.metadata, coerce_string(attributes.get(case_attribute)), failed))
    if kept:
        observations.append(kept)
    if span.events:
        observations += evaluations.read_span_events(span)
    return observations


def observe_log(record: LogRecord) -> list[Observation]:
    """Return the observations in `record`, which is a GenAI event or an application log record."""
    if evaluations.is_evaluation_log(record):
        return evaluations.read_log(record)
    dialect = find_log_dialect(record)
    observations: list[Observation] | None = import_dialect(dialect.module_name).read_log(record) if dialect else None
    if observations is None:
        observations = genai.read_log(record)
    return logs.read_log(record) if observations is None else observations


def ensure_trace_id(record: LogRecord) -> str:
    """Return the trace id of `record`. A coding agent's event without one is assigned the id of its session."""
    if not record.metadata.trace_id and (dialect := find_log_dialect(record)) and dialect.has_sessions:
        record.metadata.trace_id = import_dialect(dialect.module_name).get_session_id(record)
    return record.metadata.trace_id
