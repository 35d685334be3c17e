"""Render a `ReplayResult`: the verdict, the event at which the run drifted, and what changed in its request."""

__lazy_modules__ = [
    "otel_agent_diff.report.json",
    "otel_agent_diff.report.junit",
    "otel_agent_diff.report.markdown",
    "otel_agent_diff.report.terminal.buffer",
    "otel_agent_diff.report.terminal.values",
]

from typing import Literal

import msgspec

from otel_agent_diff.compare.model import FieldChange
from otel_agent_diff.protocols.model import RequestPart
from otel_agent_diff.replay.result import Drift, DriftKind, ReplayResult, RequestChange
from otel_agent_diff.report.json import format_json
from otel_agent_diff.report.junit import render_text_as_junit
from otel_agent_diff.report.markdown import render_text_as_markdown
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.sections import DetailLevel, write_header
from otel_agent_diff.report.terminal.values import write_field_changes
from otel_agent_diff.report.text import pluralize

type ReplayReportFormat = Literal["text", "json", "markdown", "junit"]

_DETAIL = DetailLevel(fields=6, diff_lines=6)
_PART_LABELS: dict[RequestPart, str] = {
    "prompt": "the system prompt",
    "user_message": "a user message",
    "tool_definition": "a tool definition",
    "tool_result": "a tool result",
    "history": "the conversation history",
    "arguments": "the arguments",
    "parameters": "the request parameters",
}
_DRIFT_LABELS: dict[DriftKind, str] = {
    "changed_request": "the request differs from the recorded one",
    "extra_request": "a request was not recorded",
    "missing_request": "a recorded request was not made",
    "unanswered_request": "an exception interrupted a request",
    "reordered": "a recorded request was skipped, or made out of order",
    "exit_status": "the command's exit status changed",
    "bypass": "a client bypassed the replay",
}
_BYPASS_REMEDY = "let the client take its base URL from the provider's environment variable, or use replaying()"


def render_replay_result(result: ReplayResult, source_name: str, report_format: ReplayReportFormat = "text") -> str:
    """Render `result`, the replay of the recording or trace `source_name`."""
    if report_format == "json":
        return format_json(result)
    buffer = TextBuffer()
    write_replay_result(buffer, result, source_name)
    if report_format == "markdown":
        return render_text_as_markdown(result.verdict, format_summary(result), buffer)
    if report_format == "junit":
        return render_text_as_junit(source_name, result.verdict, format_summary(result), buffer)
    return buffer.render_plain()


def write_replay_result(buffer: TextBuffer, result: ReplayResult, source_name: str) -> None:
    details = [source_name, f"{result.served_count:,} of {pluralize(result.event_count, 'event')} replayed"]
    if result.renamed_values:
        details.append(f"{pluralize(len(result.renamed_values), 'value')} renamed")
    write_header(buffer, result.verdict, format_summary(result), details)
    if result.drift:
        buffer.add_blank_line()
        _write_drift(buffer, result.drift)
    if result.blocked_tool:
        buffer.add_blank_line()
        buffer.add_paragraph("Stopped", f"the next response calls {result.blocked_tool}, which would run for real")
        buffer.add_paragraph("", "allow it (--live-tools, live_tools=True), or record it as @replayable")
    for gap in result.gaps:
        buffer.add_blank_line()
        buffer.add_paragraph("Not compared", gap.message)
        buffer.add_paragraph("", gap.remedy)
    for note in result.notes:
        buffer.add_blank_line()
        buffer.add_paragraph("Note", note)


def format_summary(result: ReplayResult) -> str:
    if result.drift:
        parts = dict.fromkeys(_PART_LABELS[change.part] for change in result.drift.changes)
        is_changed_request = parts and result.drift.kind == "changed_request"
        return f"{' and '.join(parts)} changed" if is_changed_request else _DRIFT_LABELS[result.drift.kind]
    if result.blocked_tool:
        return "stopped before a live write"
    return "no drift" if result.verdict == "pass" else "not everything was compared"


def _write_drift(buffer: TextBuffer, drift: Drift) -> None:
    position = [f"event {drift.event}"] if drift.event else []
    if drift.model_call:
        position.append(f"model call {drift.model_call}")
    if drift.endpoint:
        position.append(drift.endpoint)
    buffer.add_paragraph("Drift", ": ".join(filter(None, [", ".join(position), _DRIFT_LABELS[drift.kind]])))
    if drift.replayed_event:
        buffer.add_paragraph("", f"event {drift.replayed_event} was requested, but event {drift.event} precedes it")
    changes_by_subject: dict[str, list[FieldChange]] = {}
    for change in drift.changes:
        subject = f"{_PART_LABELS[change.part]} ({change.tool})" if change.tool else _PART_LABELS[change.part]
        changes_by_subject.setdefault(subject, []).append(_convert_change(change))
    for subject, changes in changes_by_subject.items():
        if drift.kind != "exit_status":
            buffer.add_paragraph("Changed", subject)
        write_field_changes(buffer, changes, _DETAIL)
    if drift.kind == "bypass":
        buffer.add_paragraph("", _BYPASS_REMEDY)


def _convert_change(change: RequestChange) -> FieldChange:
    is_added, is_removed = change.recorded is msgspec.UNSET, change.replayed is msgspec.UNSET
    how: Literal["added", "removed", "changed"] = "added" if is_added else "removed" if is_removed else "changed"
    return FieldChange("text", change.path, how, change.recorded, change.replayed)
