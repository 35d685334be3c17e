"""Find the values of a recording that vary between replays, and that a replay may therefore rename."""

from collections.abc import Callable

import msgspec

from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.result import ReplayResult
from otel_agent_diff.replay.trace_engine import create_engine


def calibrate_recording(
    recording: Recording, replay_once: Callable[[ReplayEngine], ReplayResult], *, live_tools: bool
) -> tuple[Recording, ReplayResult]:
    """Replay `recording` twice, and return a calibrated copy with the result. Return `recording` unless both pass.

    `replay_once` runs the agent against an engine and returns the result of `finish`. A value that is equal in both
    replays but differs from the recording is drift, so a calibration cannot approve a regression.
    """
    first_engine = create_engine(recording, live_tools=live_tools, is_calibrating=True)
    if (result := replay_once(first_engine)).verdict != "pass":
        return recording, result
    second_engine = create_engine(recording, live_tools=live_tools, is_calibrating=True)
    if (result := replay_once(second_engine)).verdict != "pass":
        return recording, result
    first_values, second_values = first_engine.collect_volatile_values(), second_engine.collect_volatile_values()
    keys = first_values.keys() | second_values.keys()
    varying_keys = {key for key in keys if first_values.get(key) != second_values.get(key)}
    if drift := second_engine.find_uncalibrated_drift(varying_keys):
        result = msgspec.structs.replace(result, verdict="fail", drift=drift, renamed_values={})
        return recording, result
    return msgspec.structs.replace(recording, calibration=sorted(varying_keys)), result
