"""Record what a span shows of the limits that an SDK or a backend applied to its trace.

The evidence is stored in the span's metadata, which every entry point retains, and is evaluated for the whole trace.
"""

from zlib import crc32

from otel_agent_diff.dialects.attributes import coerce_int
from otel_agent_diff.telemetry import JAEGER_WARNINGS_ATTRIBUTE, LANGFUSE_EXPORT_ATTRIBUTE, NativeFields, Span
from otel_agent_diff.values.parsing import serialize_value

_JSON_PREFIXES = ('{"', "{'", "[{", '["', "['")
_MIN_DISTINCT_TEXT_LENGTH = 100
_SUFFIX_LENGTH = 12
_CHECKSUM_MASK = 0xFF  # Too few bits to reveal the text.


def record_limit_evidence(span: Span) -> None:
    """Describe the longest strings of `span`, and the spans that a backend removed, in its metadata."""
    attributes, metadata = span.attributes, span.metadata
    if "aggregation.is_summary" in attributes:  # The span pruning of Tempo and of the Collector.
        metadata.removed_span_count = max((coerce_int(attributes.get("aggregation.span_count")) or 0) - 1, 1)
    elif (warnings := attributes.get(JAEGER_WARNINGS_ATTRIBUTE)) and "trace has more than" in serialize_value(warnings):
        metadata.removed_span_count = 1  # Jaeger does not give the number.
    values = [*attributes.values()]
    for event in span.events:
        values += event.attributes.values()
    if type(fields := attributes.get(LANGFUSE_EXPORT_ATTRIBUTE)) is NativeFields:
        values += [serialize_value(fields[key]) for key in ("input", "output")]
    max_length = 0
    longest_texts: list[str] = []
    for value in values:
        if type(value) is str and len(value) >= max_length:
            if len(value) > max_length:
                max_length, longest_texts = len(value), []
            longest_texts.append(value)
    if not longest_texts:
        return
    metadata.max_text_length = max_length
    suffixes = set()
    for text in longest_texts:
        if not text.startswith(_JSON_PREFIXES):
            # Copies of one text, and texts from one template, have equal lengths without a limit. They end alike.
            suffixes.add(text[-_SUFFIX_LENGTH:])
        elif not text.rstrip().endswith(("}", "]")):
            metadata.shows_length_limit |= text.count("{") + text.count("[") > text.count("}") + text.count("]")
    if suffixes and max_length >= _MIN_DISTINCT_TEXT_LENGTH:
        metadata.text_checksum = crc32(min(suffixes).encode(errors="replace")) & _CHECKSUM_MASK
        metadata.shows_length_limit |= len(suffixes) > 1
    metadata.shows_length_limit |= max_length == span.attribute_length_limit
