"""Recognize a recording. Every input is checked, so this is outside `recordings`, which a diff of traces avoids."""

from otel_agent_diff.formats.stream import ByteStream

FORMAT_KEY = "otel_agent_diff_recording"

_PREFIX_BYTES = 512


def is_recording_stream(stream: ByteStream) -> bool:
    """Return whether `stream` starts as a recording does, possibly inside a merge conflict."""
    prefix = stream.peek(_PREFIX_BYTES).lstrip()
    if prefix.startswith(b"<<<<<<<"):
        prefix = prefix.partition(b"\n")[2]
    return prefix.startswith(b"{") and prefix[1:].lstrip().startswith(f'"{FORMAT_KEY}"'.encode())
