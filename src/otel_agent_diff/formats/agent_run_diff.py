"""Decode agent-run-diff logs, in which each row is one run.

The rows have no timestamps, so the steps are given consecutive intervals that start at the Unix epoch.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from otel_agent_diff.formats.rows import NonNegativeNumber, Row, compute_step_duration, convert_row
from otel_agent_diff.telemetry import (
    AGENT_RUN_DIFF_ATTRIBUTE,
    NativeFields,
    Record,
    Span,
    SpanMetadata,
    normalize_trace_id,
)

_RUN_START_TIME = 1  # 0 means that a timestamp is missing.
_SUCCESS_STATUSES = frozenset({"success", "succeeded", "pass", "passed", "ok", "done", "completed"})
_RUN_ALIASES = {
    "id": "run_id",
    "test_id": "case_id",
    "outcome": "status",
    "output": "final_output",
    "trace": "steps",
    "events": "steps",
}
_STEP_ALIASES = {
    "kind": "type",
    "input": "tool_args",
    "arguments": "tool_args",
    "output": "tool_result",
    "result": "tool_result",
    "duration_ms": "latency_ms",
    "cost": "cost_usd",
    "input_tokens": "tokens_in",
    "output_tokens": "tokens_out",
}


class _StepRow(msgspec.Struct):
    type: str = ""
    tool_name: str = ""
    name: str = ""
    tool_args: Any = None
    tool_result: Any = None
    error: Any = None
    latency_ms: NonNegativeNumber = 0
    cost_usd: NonNegativeNumber | None = None
    tokens_in: NonNegativeNumber | None = None
    tokens_out: NonNegativeNumber | None = None


class _RunRow(msgspec.Struct):
    run_id: str | int
    case_id: str | int | None = None
    status: str | bool | None = None
    result: Any = None
    error: Any = None
    final_output: Any = None
    steps: list[Row] = []
    total_latency_ms: NonNegativeNumber | None = None
    total_cost_usd: NonNegativeNumber | None = None
    total_tokens_in: NonNegativeNumber | None = None
    total_tokens_out: NonNegativeNumber | None = None


def has_run_keys(keys: set[str]) -> bool:
    """Return whether a row with the snake_case `keys` is an agent-run-diff run."""
    if "run_id" in keys:
        return not keys.isdisjoint({"steps", "trace", "events", "status", "outcome", "final_output", "case_id"})
    return "id" in keys and "steps" in keys and not keys.isdisjoint({"status", "outcome", "case_id", "test_id"})


def decode_rows(rows: list[Row]) -> Iterator[Record]:
    """Yield one trace for each run in `rows`."""
    for row in rows:
        # Run ids such as "1" recur in every log, so the trace id is a hash of the entire row.
        trace_id = normalize_trace_id(msgspec.json.encode(row, order="sorted").decode())
        yield from _build_spans(convert_row(row, _RunRow, _RUN_ALIASES), trace_id)


def _build_spans(run: _RunRow, trace_id: str) -> Iterator[Span]:
    """Yield a span for each step of `run`, one for its final output, and the root span."""
    steps = [convert_row(step, _StepRow, _STEP_ALIASES) for step in run.steps]
    root_id = f"{len(steps) + 1:016x}"
    build_child_metadata = partial(SpanMetadata, trace_id=trace_id, parent_id=root_id)
    step_sum_ms = sum(step.latency_ms for step in steps)
    total_ms = step_sum_ms if run.total_latency_ms is None else run.total_latency_ms
    scale = total_ms / step_sum_ms if step_sum_ms > total_ms else 1  # Concurrent steps must fit in the total.
    start_time = _RUN_START_TIME
    for step_number, step in enumerate(steps, 1):
        if step.type == "tool_call" and not (step.tool_name or step.name):
            raise ValueError(f"step {step_number} is a tool call without `tool_name`")
        end_time = start_time + compute_step_duration(step.latency_ms * scale)
        metadata = build_child_metadata(
            span_id=f"{step_number:016x}", start_time=start_time, end_time=end_time, failed=bool(step.error)
        )
        fields = NativeFields(type=step.type, tool_name=step.tool_name, args=step.tool_args, result=step.tool_result)
        message = step.error if type(step.error) is str else ""
        yield Span(metadata, step.tool_name or step.name, {AGENT_RUN_DIFF_ATTRIBUTE: fields}, status_message=message)
        start_time = end_time
    end_time = max(start_time, _RUN_START_TIME + round(total_ms * 10**6))
    if run.final_output is not None:
        metadata = build_child_metadata(span_id=f"{len(steps) + 2:016x}", start_time=end_time, end_time=end_time)
        yield Span(metadata, "", {AGENT_RUN_DIFF_ATTRIBUTE: NativeFields(type="final_output", result=run.final_output)})
    fields = NativeFields(
        case_id=str(run.run_id if run.case_id is None else run.case_id),
        cost_usd=_resolve_total(run.total_cost_usd, [step.cost_usd for step in steps]),
        tokens_in=_resolve_total(run.total_tokens_in, [step.tokens_in for step in steps]),
        tokens_out=_resolve_total(run.total_tokens_out, [step.tokens_out for step in steps]),
    )
    metadata = SpanMetadata(
        trace_id, root_id, parent_id="", start_time=_RUN_START_TIME, end_time=end_time, failed=_has_failed(run)
    )
    yield Span(metadata, "run", {AGENT_RUN_DIFF_ATTRIBUTE: fields})


def _has_failed(run: _RunRow) -> bool:
    status = run.result.get("status") if run.status is None and type(run.result) is dict else run.status
    if status is None:
        return bool(run.error)
    return status is not True and str(status).strip().lower() not in _SUCCESS_STATUSES


def _resolve_total(reported_total: float | None, step_values: list[float | None]) -> float | None:
    """Return `reported_total`, or else the sum of `step_values`, or None if all are missing."""
    present_values = [value for value in step_values if value is not None]
    return sum(present_values) if reported_total is None and present_values else reported_total
