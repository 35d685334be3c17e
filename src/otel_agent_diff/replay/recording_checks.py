"""Check that writing a recording to a path loses nothing."""

__lazy_modules__ = ["otel_agent_diff.export.files"]

import os
from contextlib import suppress
from pathlib import Path

from otel_agent_diff.errors import InputError
from otel_agent_diff.export.files import ensure_writable_directory
from otel_agent_diff.recordings.files import is_recording_file, read_recording, write_recording
from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.replay.derived_paths import build_failed_path

_MIN_ERROR_STATUS = 400


def check_recording_path(path: str) -> None:
    """Raise `InputError` if `path` cannot be written or holds other data, before any model request is made."""
    target = Path(os.path.realpath(path))
    try:
        ensure_writable_directory(target.parent)
        holds_other_data = target.exists() and not (target.is_file() and target.stat().st_size == 0)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.", "record to a writable path") from None
    if holds_other_data and not is_recording_file(path):
        raise InputError(f"{path} exists and is not a recording.", "remove it, or record to another path")


def find_failure_overwrite(recording: Recording, path: str) -> InputError | None:
    """Return an error if every request of `recording` failed, and the recording at `path` has a successful one."""
    if not _has_successful_request(recording) and is_recording_file(path):
        with suppress(InputError):  # A damaged recording may be replaced.
            if _has_successful_request(read_recording(path)):
                return InputError(
                    f"{path} was not replaced, because no request to a provider succeeded.",
                    "check the API key and the base URL. To keep this failure, record to another path",
                )
    return None


def save_failed_command(recording: Recording, path: str) -> InputError | None:
    """If the command of `recording` failed and that of `path` did not, save it beside `path`, and return why."""
    if not recording.exit_status or not is_recording_file(path):
        return None
    try:
        if read_recording(path).exit_status:
            return None
    except InputError:  # A damaged recording may be replaced.
        return None
    write_recording(recording, failed_path := build_failed_path(Path(path)))
    return InputError(
        f"{path} was not replaced, because the command exited with status {recording.exit_status}.",
        f"the failed run is recorded in {failed_path}; if that status is expected, rename it to {path}",
    )


def _has_successful_request(recording: Recording) -> bool:
    return any(
        event.request.channel == "http" and 0 < event.response.status < _MIN_ERROR_STATUS for event in recording.events
    )
