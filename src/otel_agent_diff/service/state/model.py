"""Define what the state holds about a trace besides its entries: its schedule and its correlation keys."""

from typing import Self

import msgspec

from otel_agent_diff.ingest.correlation import get_correlation_keys
from otel_agent_diff.ingest.trace import DigestedTrace


def get_response_key(response_id: str) -> str:
    """Return the id of the pseudo-trace that stores the external evaluations of the response `response_id`."""
    return f"response {response_id}"


class TraceLinks(msgspec.Struct, gc=False):
    """The correlation keys that may join a trace to other traces of its run."""

    start_seconds: float
    opened_keys: set[str]
    continued_keys: set[str]
    has_dependencies: bool  # Whether the trace shows evidence of being only part of a run.
    response_keys: set[str] = set()

    @classmethod
    def from_trace(cls, trace: DigestedTrace) -> Self:
        keys = get_correlation_keys(trace)
        return cls(
            keys.start_time / 1e9,
            keys.opened_keys,
            set(keys.continued_keys),
            keys.has_dependencies,
            set(map(get_response_key, trace.list_response_ids())),
        )


class TraceState(msgspec.Struct, gc=False):
    """A row of the `traces` table. A field's encoded name is its column name."""

    trace_id: str = msgspec.field(name="id")
    last_received_at: float = msgspec.field(default=0, name="seen_at")
    due_at: float | None = msgspec.field(default=None, name="due_at")
    record_count: int = msgspec.field(default=0, name="records")
    has_root: bool = msgspec.field(default=False, name="has_root")
    has_steps: bool = msgspec.field(default=False, name="has_steps")
    is_indexed: bool = msgspec.field(default=False, name="is_tied")
    worktree_roots: str = msgspec.field(default="", name="worktrees")  # NUL-separated.
    run_id: str | None = msgspec.field(default=None, name="run_id")
    seal: str | None = msgspec.field(default=None, name="seal")
    written_at: float | None = msgspec.field(default=None, name="written_at")

    def list_worktree_roots(self) -> list[str]:
        return self.worktree_roots.split("\0") if self.worktree_roots else []
