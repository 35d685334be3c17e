"""Limit the size of the spans of a recording, which repeat the messages and parameters that it stores only once."""

from collections.abc import Iterable
from typing import Any

from otel_agent_diff.errors import InputError
from otel_agent_diff.recordings.json_values import encode_json

MAX_EXPANDED_BYTES = 2**32
MIN_MESSAGE_BYTES = 2**10  # Accounts for the time that even an empty message takes.


class ExpansionCounter:
    """Sums the sizes of values before they are encoded. The values must outlive it, because it keys them by `id`."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._total_bytes = 0
        self._sizes_by_id: dict[int, int] = {}

    def add_values(self, values: Iterable[Any], min_bytes: int = 0) -> None:
        """Count each of `values` as at least `min_bytes`. Raise `InputError` above `MAX_EXPANDED_BYTES` in total."""
        for value in values:
            if (size := self._sizes_by_id.get(id(value))) is None:
                size = self._sizes_by_id[id(value)] = max(len(encode_json(value)), min_bytes)
            self._total_bytes += size
        if self._total_bytes > MAX_EXPANDED_BYTES:
            raise InputError(
                f"{self._source} exceeds the limit of {MAX_EXPANDED_BYTES >> 20:,} MiB for the parameters, "
                "system prompts and new messages of all its requests.",
                "record a shorter run, or one recording for each task",
            )
