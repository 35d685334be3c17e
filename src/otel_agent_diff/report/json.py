"""Render a `Diff` or a `Suite` as JSON. The same inputs always give the same bytes."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING

import msgspec

from otel_agent_diff.compare.model import Diff

if TYPE_CHECKING:
    from otel_agent_diff.suite.model import CaseResult, Suite

_EXCLUDED_FIELDS = ("baseline", "candidate", "rows", "format_notes", "policy_path")


def render_json(result: Diff | Suite) -> str:
    """Render all of `result`."""
    fields = _serialize_struct(result)
    if not isinstance(result, Diff):
        for key, groups in (("groups", result.groups), ("problems", result.problems)):
            fields[key] = [_serialize_struct(item) | {"cases": [case.name for case in item.cases]} for item in groups]
        fields["cases"] = list(map(_serialize_case, result.cases))
    return format_json(fields)


def format_json(report: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(report)).decode()
    # ASCII output suits any encoding, and keeps control characters and bidi marks away from a terminal.
    return re.sub(r"[^\x00-\x7e]+", lambda match: json.dumps(match[0])[1:-1], text) + "\n"


def _serialize_case(case: CaseResult) -> dict[str, object]:
    # The run ids are for `--run`: a case's name does not identify which of its runs were paired.
    diffs = [{"runs": [diff.baseline.run_id, diff.candidate.run_id]} | _serialize_struct(diff) for diff in case.diffs]
    shown_index = next((index for index, diff in enumerate(case.diffs) if diff is case.shown), None)
    return _serialize_struct(case) | {"diffs": diffs, "shown": shown_index}


def _serialize_struct(record: msgspec.Struct) -> dict[str, object]:
    return {name: value for name, value in msgspec.structs.asdict(record).items() if name not in _EXCLUDED_FIELDS}
