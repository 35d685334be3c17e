"""Decode Langfuse observations. One that was ingested as a span keeps its remaining attributes in `metadata`."""

from collections.abc import Iterator
from typing import Any

import msgspec

from otel_agent_diff.formats.rows import RawTimestamp, Row, coerce_object, convert_row, parse_timestamp
from otel_agent_diff.telemetry import (
    LANGFUSE_EXPORT_ATTRIBUTE,
    NativeFields,
    NonEmptyId,
    Record,
    Span,
    SpanMetadata,
    normalize_span_id,
    normalize_trace_id,
)

_ALIASES = {"provided_model_name": "model"}


class _ObservationRow(msgspec.Struct):
    id: NonEmptyId
    trace_id: NonEmptyId
    type: str
    start_time: RawTimestamp
    end_time: RawTimestamp = None
    parent_observation_id: str = ""
    name: str = ""
    level: str = ""
    status_message: Any = None
    metadata: Any = None
    input: Any = None
    output: Any = None
    model: Any = None
    usage_details: Any = None
    cost_details: Any = None
    environment: Any = None
    prompt_name: Any = None
    prompt_version: Any = None


def decode_rows(rows: list[Row]) -> Iterator[Record]:
    """Yield a span for each Langfuse observation in `rows`."""
    for row in rows:
        observation = convert_row(row, _ObservationRow, _ALIASES)
        observation_type, start_time = observation.type.lower(), parse_timestamp(observation.start_time)
        span_metadata = SpanMetadata(
            trace_id=normalize_trace_id(observation.trace_id),
            span_id=normalize_span_id(observation.id),
            parent_id=normalize_span_id(observation.parent_observation_id),
            start_time=start_time,
            end_time=start_time if observation_type == "event" else parse_timestamp(observation.end_time),
            failed=observation.level == "ERROR",
        )
        langfuse_metadata = coerce_object(observation.metadata)
        attributes = _extract_section(langfuse_metadata, "attributes")
        attributes[LANGFUSE_EXPORT_ATTRIBUTE] = NativeFields(
            type=observation_type,
            input=observation.input,
            output=observation.output,
            model=observation.model,
            usage=coerce_object(observation.usage_details),
            cost=coerce_object(observation.cost_details),
        )
        scope_name = str(_extract_section(langfuse_metadata, "scope").get("name") or "")
        status_message = str(observation.status_message or "")
        resource = _extract_section(langfuse_metadata, "resourceAttributes")
        # Langfuse moves these attributes to columns, and reports an environment that was not set as "default".
        if observation.environment not in (None, "default"):
            resource.setdefault("langfuse.environment", observation.environment)
        if observation.prompt_name:
            attributes.setdefault("langfuse.observation.prompt.name", observation.prompt_name)
            attributes.setdefault("langfuse.observation.prompt.version", observation.prompt_version)
        yield Span(
            span_metadata,
            observation.name,
            attributes,
            scope=scope_name,
            status_message=status_message,
            resource=resource,
        )


def _extract_section(metadata: Row, section_name: str) -> Row:
    """Return the entries of `metadata` under `section_name`, which exports write as an object or as dotted keys."""
    prefix = f"{section_name}."
    dotted_entries = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    return dotted_entries | coerce_object(metadata.get(section_name))
