"""Build the probes of a card."""

from collections.abc import Iterable

from otel_agent_diff.card.model import Probe
from otel_agent_diff.observations import ProbeReading
from otel_agent_diff.values.parsing import escape_surrogates


def build_probes(readings: Iterable[ProbeReading]) -> list[Probe]:
    """Return a probe for the last reading of each name, sorted by name. `readings` are sorted by end time."""
    last_readings = {escape_surrogates(reading.name): reading for reading in readings}
    return [_build_probe(name, last_readings[name]) for name in sorted(last_readings)]


def _build_probe(name: str, reading: ProbeReading) -> Probe:
    if digest := reading.digest:
        return Probe(name, digest.row_count, digest.key_id, digest.cells, digest.content)
    return Probe(name, error=escape_surrogates(reading.error or ""))
