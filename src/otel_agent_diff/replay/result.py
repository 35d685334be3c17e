"""Define the result of a replay. The field names are keys of the JSON report."""

from typing import Any, Literal

import msgspec

from otel_agent_diff.compare.model import Verdict
from otel_agent_diff.protocols.model import RequestPart

type DriftKind = Literal[
    "changed_request", "extra_request", "missing_request", "unanswered_request", "reordered", "exit_status", "bypass"
]


class RequestChange(msgspec.Struct, omit_defaults=True):
    """One value that differs between the recorded request and the replayed one. An absent side lacks the value."""

    part: RequestPart
    path: str
    tool: str | None = None  # The tool whose definition, arguments or result this is.
    recorded: Any = msgspec.UNSET
    replayed: Any = msgspec.UNSET


class Drift(msgspec.Struct, kw_only=True):
    """The first deviation from the recording."""

    kind: DriftKind
    event: int | None  # The number of the recorded event that was expected, from 1.
    model_call: int | None = None  # Its number among the model calls, if it is one.
    endpoint: str = ""  # For "bypass", the address.
    changes: list[RequestChange] = []
    replayed_event: int | None = None  # For "reordered", the event that was requested before `event`.


class ReplayGap(msgspec.Struct):
    """A reason why a replay without drift is incomplete."""

    message: str
    remedy: str


class ReplayResult(msgspec.Struct, kw_only=True):
    verdict: Verdict
    event_count: int
    served_count: int
    drift: Drift | None = None
    gaps: list[ReplayGap] = []
    blocked_tool: str | None = None  # A write that would have run for real. The replay stopped before it.
    renamed_values: dict[str, str] = {}  # From the recorded value to the replayed one.
    notes: list[str] = []
