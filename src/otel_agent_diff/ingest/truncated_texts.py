"""Find the attribute length limit of a trace, and mark the plain texts that it truncated."""

from collections.abc import Iterator
from typing import Any

from otel_agent_diff.ingest.trace import DigestedTrace, Trace
from otel_agent_diff.observations import ModelTurn, ToolExecution
from otel_agent_diff.values.model import ValueDigest

# Shorter strings have equal or round lengths for other reasons: ids, hashes and dates.
_MIN_INFERRED_LIMIT = 100
_COMMON_LIMITS = frozenset(
    {2**exponent for exponent in range(7, 25)}
    | {factor * 10**exponent for factor in (10, 12, 15, 20, 25, 30, 40, 50, 80) for exponent in range(1, 6)}
    | {255, 4095, 16_000, 32_000, 32_767, 64_000, 65_535}
) - {120, 150}
# A cut inside a UTF-8 sequence either drops its first bytes or replaces them with U+FFFD.
_BYTE_LIMIT_OFFSETS = range(-2, 4)


def find_length_limit(trace: Trace[Any, Any]) -> int | None:
    """Return the length in characters at which the attributes of `trace` seem to be truncated."""
    max_length = _get_max_text_length(trace)
    longest_spans = [span for span in trace.spans.values() if span.max_text_length == max_length]
    checksums = {span.text_checksum for span in longest_spans} - {None}
    is_limit = (
        max_length in _COMMON_LIMITS
        or any(span.shows_length_limit for span in longest_spans)
        or (max_length >= _MIN_INFERRED_LIMIT and len(checksums) > 1)
    )
    return max_length if is_limit else None


def mark_truncated_texts(trace: DigestedTrace) -> None:
    """Set `is_text_truncated` on each plain text in `trace` that is as long as a length limit allows."""
    texts = [value for value in _iter_values(trace) if value and value.text_length]
    if not texts or not (max_length := _get_max_text_length(trace)):
        return
    length_limit = find_length_limit(trace)
    for value in texts:
        sizes = (value.text_size + offset for offset in _BYTE_LIMIT_OFFSETS) if value.text_size else ()
        value.is_text_truncated = value.text_length == length_limit or any(
            # Byte limits are powers of two. Other sizes would match too many texts by chance.
            size >= max_length and size in _COMMON_LIMITS and size.bit_count() == 1
            for size in sizes
        )


def _get_max_text_length(trace: Trace[Any, Any]) -> int:
    return max((span.max_text_length for span in trace.spans.values()), default=0)


def _iter_values(trace: DigestedTrace) -> Iterator[ValueDigest | None]:
    for step in trace.steps.values():
        if type(step) is ToolExecution:
            yield step.arguments
            yield step.result
        elif type(step) is ModelTurn:
            if step.input:
                yield from (request.arguments for request in step.input.previous_requests)
                yield from (result.result for result in step.input.tool_results)
            if step.output:
                yield from (request.arguments for request in step.output.tool_requests)
