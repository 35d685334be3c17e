"""Classify a failed OTLP export by whether it may be repeated."""

_MAX_RETRY_AFTER_SECONDS = 3600  # An erroneous date must not suspend exports indefinitely.


class ExportError(ConnectionError):
    """The endpoint did not accept an export request, for `reason`. `run_id` identifies the card, once it is known."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.run_id: str | None = None

    def __str__(self) -> str:
        return f"the card of run {self.run_id} was not delivered: {self.reason}" if self.run_id else self.reason


class PermanentExportError(ExportError):
    """The request must not be repeated."""


class RetryableExportError(ExportError):
    """The request may be repeated, after the `retry_after_seconds` that the endpoint requested, if any."""

    def __init__(self, reason: str, retry_after_seconds: float = 0) -> None:
        self.retry_after_seconds = min(max(retry_after_seconds, 0), _MAX_RETRY_AFTER_SECONDS)
        super().__init__(
            f"{reason} (retry after {self.retry_after_seconds:.1f} s)" if self.retry_after_seconds else reason
        )
