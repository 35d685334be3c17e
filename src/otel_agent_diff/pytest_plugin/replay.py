"""Replay a test's requests from its recording, and record them again on update.

An update runs the test up to four times, each with fresh fixtures: a replay, a recording and two calibration replays.
"""

from contextlib import ExitStack, suppress

import pytest

from otel_agent_diff.baselines.store import build_file_stem
from otel_agent_diff.errors import InputError
from otel_agent_diff.pytest_plugin.config import RECORDING_DIRECTORY_NAME, RECORDING_SUFFIX, UPDATE_OPTION, format_path
from otel_agent_diff.pytest_plugin.fixture import get_baseline_directory, get_case_name, get_test_name
from otel_agent_diff.pytest_plugin.messages import format_failure
from otel_agent_diff.pytest_plugin.rerun import is_passing_report, run_test_unlogged
from otel_agent_diff.recordings.files import read_recording, write_recording
from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.recordings.spans import convert_to_spans
from otel_agent_diff.replay.calibration import calibrate_recording
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.interception import (
    build_replayable_recording,
    intercept_process,
    reject_bypassed_recording,
    supply_placeholder_keys,
)
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.report import write_replay_result
from otel_agent_diff.replay.result import ReplayResult
from otel_agent_diff.replay.trace_engine import create_engine
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.telemetry import Span


class _RunFailedError(Exception):
    """A calibration replay failed for a reason of its own, so no further replay is needed."""


class ReplayedTest:
    """The recording of one test, and the session of the test's current run."""

    def __init__(self, item: pytest.Item) -> None:
        directory = get_baseline_directory(item.path, RECORDING_DIRECTORY_NAME)
        self._item = item
        self._path = directory / f"{build_file_stem(get_test_name(item))}{RECORDING_SUFFIX}"
        self._display_path = format_path(item.config, self._path)
        self._recording: Recording | None = None
        self._session: Recorder | ReplayEngine | None = None
        self._result: ReplayResult | None = None
        self._is_changed = False
        self._reports: list[pytest.TestReport] = []

    def supply_placeholder_keys(self) -> ExitStack:
        """Let fixtures create clients without an API key, unless this run records."""
        if isinstance(self._session, Recorder):
            return ExitStack()
        with suppress(InputError):  # `start_session` reports it.
            self._read_recording()
        return supply_placeholder_keys(self._recording)

    def start_session(self) -> ExitStack:
        """Intercept requests until the returned stack is closed. Raise `InputError` if the recording is unusable."""
        self._session = self._session or create_engine(self._read_recording(), live_tools=True)
        return intercept_process(self._session, self._recording)

    def finish_session(self, error: BaseException | None, use_color: bool) -> str | None:
        """Return the failure message if the replay did not pass. `error` is what the test's body raised."""
        session, self._session = self._session, None
        if isinstance(session, Recorder):
            reject_bypassed_recording(session)
            self._recording = None if error else build_replayable_recording(session)
            return None
        assert session is not None
        result = self._result = session.finish()
        # A test that fails by itself also omits its remaining requests, and its own exception is the better report.
        if result.verdict == "pass" or (error and (not result.drift or result.drift.kind == "missing_request")):
            return None
        return self._format_failure(result, use_color)

    def list_spans(self) -> list[Span]:
        """Return the run as spans, for an agent that has no instrumentation."""
        recording = self._session.build_recording() if isinstance(self._session, Recorder) else self._recording
        return list(convert_to_spans(recording)) if recording else []

    def update_recording(self, next_item: pytest.Item | None) -> list[pytest.TestReport]:
        """Run the test as often as an update needs, and return the reports of its last run."""
        try:
            self._read_recording()
        except InputError:
            pass
        else:
            self._run_test(None, next_item)
            if not self._result or self._result.verdict == "pass" or any(report.skipped for report in self._reports):
                return self._reports
        if not self._result or self._result.drift:
            self._recording = None
            if not self._run_test(Recorder(get_case_name(self._item)), next_item):
                return self._reports
        self._calibrate_recording(next_item)
        return self._reports

    def save_recording(self) -> str:
        """Write the recording if the update changed it. Return the written path, or "" if no file was written."""
        if not (self._is_changed and self._recording):
            return ""
        write_recording(self._recording, self._path)
        return self._display_path

    def _calibrate_recording(self, next_item: pytest.Item | None) -> None:
        # Without a next item, pytest tears down the fixtures of every scope, so the second replay shares none.
        next_items = iter([None, next_item])

        def replay_once(engine: ReplayEngine) -> ReplayResult:
            if not self._run_test(engine, next(next_items)) or not self._result:
                raise _RunFailedError
            return self._result

        assert self._recording is not None
        self._is_changed = True
        try:
            self._recording, result = calibrate_recording(self._recording, replay_once, live_tools=True)
        except _RunFailedError:
            note = "The test failed in a calibration replay, with fresh fixtures, so its recording was not written."
            for report in self._reports:
                report.sections.append(("otel-agent-diff", note))
            return
        if result.verdict != "pass":
            report = next(report for report in self._reports if report.when == "call")
            report.outcome, report.longrepr = "failed", self._format_failure(result, use_color=False)

    def _run_test(self, session: Recorder | ReplayEngine | None, next_item: pytest.Item | None) -> bool:
        """Run the test without logging its reports, and return whether it passed."""
        self._session, self._result = session, None
        self._reports = run_test_unlogged(self._item, next_item, is_rerun=bool(self._reports))
        return all(map(is_passing_report, self._reports))

    def _read_recording(self) -> Recording:
        if not self._recording and not self._path.exists():
            raise InputError(
                f"the test has no recording: {self._display_path} does not exist.",
                f"record it with pytest {UPDATE_OPTION}",
            )
        try:
            self._recording = self._recording or read_recording(self._path)
        except InputError as error:
            hint = f"restore it from version control, or record it again with pytest {UPDATE_OPTION}"
            raise InputError(error.problem, hint) from None
        return self._recording

    def _format_failure(self, result: ReplayResult, use_color: bool) -> str:
        buffer = TextBuffer()
        write_replay_result(buffer, result, self._path.name)
        buffer.add_blank_line()
        buffer.add_paragraph("Recording", self._display_path)
        if self._is_changed:
            heading = "the test does not repeat the run that was just recorded"
            buffer.add_paragraph("To fix", "take the value that varies from a @replayable function")
        elif result.drift:
            heading = "the agent's run drifted from its recording"
            buffer.add_paragraph("To accept", f"{UPDATE_OPTION} records the test again")
        else:
            heading = "the agent's run cannot be compared in full with its recording"
            buffer.add_paragraph("In pytest", f"{UPDATE_OPTION} calibrates the recording")
        return format_failure(heading, buffer, use_color)
