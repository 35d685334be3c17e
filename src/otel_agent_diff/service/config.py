"""Define the settings of the service: when a run is finalized, and where its card is written."""

from typing import Protocol

import msgspec

from otel_agent_diff.card.model import RunCard

DEFAULT_MAX_REQUEST_BYTES = 64 * 2**20

_MAX_OUTAGE_QUIET_PERIODS = 6


class TimingConfig(msgspec.Struct, frozen=True):
    """Durations measured from the arrival of a run's last record."""

    quiet_seconds: float = 6  # Finalizes a run whose root span has arrived. SDKs delay a batch by up to 5 seconds.
    timeout_seconds: float = 900  # Finalizes any other run, as unfinished.
    retention_seconds: float = 3_600  # After this, a record no longer updates the card.

    def get_retry_window(self, outage_seconds: float) -> float:
        """Return the seconds that clients may need to retry after an outage of `outage_seconds`.

        Their backoff grows with the outage, to about 30 seconds.
        """
        return self.quiet_seconds + min(max(outage_seconds, 0), _MAX_OUTAGE_QUIET_PERIODS * self.quiet_seconds)


class ServerConfig(msgspec.Struct, kw_only=True):
    """The settings of `serve`, other than its listeners."""

    output_directory: str
    state_directory: str | None
    timing: TimingConfig
    bearer_token: str | None
    forward_url: str | None
    baseline_path: str | None
    policy_path: str | None
    metrics_url: str | None
    case_attribute: str | None
    max_request_bytes: int
    keep_attributes: tuple[str, ...] = ()


class CardStore(Protocol):
    """Storage for one card per run."""

    def write_card(self, card: RunCard) -> None: ...
    def has_card(self, run_id: str) -> bool: ...
    def remove_card(self, run_id: str) -> None: ...
