"""Write and read the attributes of the span of `watch_state`."""

__lazy_modules__ = ["otel_agent_diff.dialects.local_text", "otel_agent_diff.values.probe_digests"]

import msgspec

from otel_agent_diff.dialects.local_text import LocalText
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import Observation, ProbeReading
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.probe_digests import ProbeDigest

PROBE_NAME_ATTRIBUTE = "otel_agent_diff.probe.name"
PROBE_DIGEST_ATTRIBUTE = "otel_agent_diff.probe.digest"
PROBE_ERROR_ATTRIBUTE = "otel_agent_diff.probe.error"


def encode_probe_attributes(digest: ProbeDigest, value_json: str) -> dict[str, str]:
    """Return the span attributes for `digest`. Only a reader in this process gets `value_json`."""
    text = LocalText[str](msgspec.json.encode(msgspec.structs.replace(digest, content=None)).decode())
    text.local_value = value_json
    return {PROBE_DIGEST_ATTRIBUTE: text}


def read_span(span: Span) -> list[Observation]:
    """Read the probe of `span`, which has an error if its digest is missing or malformed."""
    reading = ProbeReading(span.metadata, coerce_string(span.attributes.get(PROBE_NAME_ATTRIBUTE)) or "")
    text = span.attributes.get(PROBE_DIGEST_ATTRIBUTE, "")
    try:
        reading.digest = msgspec.json.decode(str(text), type=ProbeDigest)
    except ValueError:
        error = coerce_string(span.attributes.get(PROBE_ERROR_ATTRIBUTE))
        reading.error = error or f"the attribute {PROBE_DIGEST_ATTRIBUTE} is missing or truncated"
    else:
        reading.digest.content = None
        reading.value_json = text.local_value if isinstance(text, LocalText) else None
    return [reading]
