"""Parse and run the commands of `record --probe`."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

import msgspec

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.errors import InputError
from otel_agent_diff.export.probe_content import read_probe_content
from otel_agent_diff.ingest.probes import digest_reading
from otel_agent_diff.observations import ProbeReading
from otel_agent_diff.telemetry import SpanMetadata
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.probe_values import ProbeValueError, encode_probe_value

PROBE_TIMEOUT_SECONDS = 300
MAX_OUTPUT_BYTES = 64 * 1024 * 1024
_POLL_INTERVAL_SECONDS = 0.05


class ProbeCommand(msgspec.Struct, frozen=True):
    name: str
    command: str  # A shell command.


def parse_probe_commands(values: Iterable[str]) -> list[ProbeCommand]:
    """Parse the `NAME=COMMAND` values of `--probe`, or raise `InputError`."""
    commands: dict[str, ProbeCommand] = {}
    for value in values:
        name, _, command = value.partition("=")
        if len(name.split()) != 1 or not command.strip():
            raise InputError(
                f"--probe must be NAME=COMMAND, with no space in NAME, but is {value!r}.",
                "write it as in --probe 'settings=cat settings.json'",
            )
        if (name := name.strip()) in commands:
            raise InputError(f"--probe has the name {name!r} twice.", "give each probe its own name")
        commands[name] = ProbeCommand(name, command)
    return list(commands.values())


def read_probes(commands: Iterable[ProbeCommand], digester: Digester, start_ns: int) -> Iterator[ProbeReading]:
    """Run `commands` and yield their digested readings, for a run that started at `start_ns`."""
    for probe in commands:
        value_json = error_text = None
        try:
            value_json = encode_probe_value(_run_probe_command(probe.command))
        except ProbeValueError as error:
            error_text = str(error)
        except OSError as error:
            error_text = f"its command could not be run: {error.strerror}"
        metadata = SpanMetadata("", f"probe {probe.name}", "", start_ns, time.time_ns())
        reading = ProbeReading(metadata, probe.name, value_json, error=error_text)
        digest_reading(reading, digester)
        yield reading


def attach_probe_content(cards: Iterable[RunCard], directory: str) -> None:
    """Add the values that the command's `watch_state` blocks stored in `directory` to the probes of `cards`."""
    for card in cards:
        for probe in card.probes:
            if probe.cells and probe.content is None:
                probe.content, card.seal = read_probe_content(directory, probe.cells), None


def _run_probe_command(command: str) -> bytes:
    """Return the standard output of `command`, or raise `ProbeValueError`. Its standard error is inherited."""
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(command, shell=True, stdin=subprocess.DEVNULL, stdout=output, process_group=0) as process,
    ):
        try:
            _wait_for_exit(process, output)
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            raise ProbeValueError(f"its command exited with status {process.returncode}")
        output.seek(0)
        return output.read()


def _wait_for_exit(process: subprocess.Popen[bytes], output: IO[bytes]) -> None:
    deadline = time.monotonic() + PROBE_TIMEOUT_SECONDS
    while process.returncode is None:
        if time.monotonic() > deadline:
            raise ProbeValueError(f"its command did not exit within {PROBE_TIMEOUT_SECONDS} seconds")
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_INTERVAL_SECONDS)
        if os.fstat(output.fileno()).st_size > MAX_OUTPUT_BYTES:
            raise ProbeValueError(f"its command wrote more than {MAX_OUTPUT_BYTES >> 20} MiB")
