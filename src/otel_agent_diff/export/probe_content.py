"""Pass the redacted values of probes from a command to `record` through a private directory.

A span cannot carry them, because every exporter of the command receives it.
"""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from otel_agent_diff.values.probe_digests import ProbeDigest


def write_probe_content(directory: str, digest: ProbeDigest) -> None:
    """Store the content of `digest`. A failure is ignored: the probe still compares by its digests."""
    with suppress(OSError):
        _get_path(directory, digest.cells).write_bytes(msgspec.json.encode(digest.content))


def read_probe_content(directory: str, cells: str) -> Any:
    """Return the content that was stored for the digests `cells`, or None."""
    try:
        return msgspec.json.decode(_get_path(directory, cells).read_bytes())
    except (OSError, ValueError):
        return None


def _get_path(directory: str, cells: str) -> Path:
    return Path(directory, sha256(cells.encode()).hexdigest())
