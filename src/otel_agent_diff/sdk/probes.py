"""Read a state probe inside an application, where a failure must not raise."""

import asyncio
import inspect
import logging
import time
from collections.abc import Callable

from otel_agent_diff.dialects.probes import PROBE_ERROR_ATTRIBUTE, encode_probe_attributes
from otel_agent_diff.environment import get_probe_directory
from otel_agent_diff.export.probe_content import write_probe_content
from otel_agent_diff.sdk.digest_key import resolve_application_hasher
from otel_agent_diff.values.probe_digests import digest_probe_value
from otel_agent_diff.values.probe_values import ProbeValueError, encode_probe_value


def read_probe_attributes(name: str, read: Callable[[], object], start_ns: int) -> dict[str, str]:
    """Call `read`, and return the span attributes for its value or its failure. The block began at `start_ns`."""
    try:
        value = read()
        if inspect.iscoroutine(value):
            value.close()
            raise ProbeValueError("read is a coroutine function, but must return its value directly")
        value_json, directory = encode_probe_value(value), get_probe_directory()
        digest = digest_probe_value(value_json, resolve_application_hasher(), start_ns, time.time_ns(), bool(directory))
        if directory:
            write_probe_content(directory, digest)
        return encode_probe_attributes(digest, value_json)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # The message of any other exception may quote data, so the span gets only its type.
        reason = str(error) if isinstance(error, ProbeValueError) else f"it raised {type(error).__qualname__}"
        logging.getLogger("otel_agent_diff").warning("Probe %r is not recorded: %s", name, reason, exc_info=error)
        return {PROBE_ERROR_ATTRIBUTE: reason}
