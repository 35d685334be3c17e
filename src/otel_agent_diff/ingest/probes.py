"""Digest the reading of a state probe for the card that is being built."""

from otel_agent_diff.observations import ProbeReading
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.probe_digests import apply_key, digest_probe_value


def digest_reading(reading: ProbeReading, digester: Digester) -> None:
    """Replace the value of `reading` with its digest. The digest from its span is kept if it is sufficient."""
    value_json, reading.value_json = reading.value_json, None
    digest, hasher, span = reading.digest, digester.hasher, reading.metadata
    try:
        if value_json and (digester.keep_values or not digest or digest.key_id != hasher.key_id):
            reading.digest = digest_probe_value(
                value_json, hasher, span.start_time, span.end_time, digester.keep_values
            )
        elif digest and hasher.key_id and not digest.key_id:
            reading.digest = apply_key(digest, hasher)
    except ValueError:
        reading.digest, reading.error = None, "its value could not be digested"
