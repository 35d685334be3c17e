"""Run the `replay` command's three modes, and print their reports."""

__lazy_modules__ = ["otel_agent_diff.cli.diff", "otel_agent_diff.replay.fork"]

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from otel_agent_diff.cli import EXIT_STATUS_BY_VERDICT
from otel_agent_diff.cli.card_collector import CardCollector, CardOptions
from otel_agent_diff.cli.diff_runner import run_diff
from otel_agent_diff.cli.inputs import create_read_options
from otel_agent_diff.cli.output import Output, print_notes
from otel_agent_diff.environment import copy_environment
from otel_agent_diff.errors import InputError
from otel_agent_diff.recordings.files import is_recording_file, write_recording
from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.replay.calibration import calibrate_recording
from otel_agent_diff.replay.command import Command, CommandExit, run_command
from otel_agent_diff.replay.command_sessions import run_live, run_offline
from otel_agent_diff.replay.derived_paths import build_derived_path
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.fork import ForkSession
from otel_agent_diff.replay.observed_session import ObservedSession
from otel_agent_diff.replay.overrides import parse_overrides
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.report import ReplayReportFormat, render_replay_result, write_replay_result
from otel_agent_diff.replay.result import ReplayResult
from otel_agent_diff.replay.trace_adapter import is_trace_recording
from otel_agent_diff.replay.trace_engine import create_engine
from otel_agent_diff.replay.trace_source import load_replay_source
from otel_agent_diff.sources.files import get_path_name


class ReplayRunner:
    """Each public method returns the exit status."""

    def __init__(
        self,
        source: str,
        run: str | None,
        program: Sequence[str],
        card_options: CardOptions | None,
        report_format: ReplayReportFormat,
        *,
        live_tools: bool,
    ) -> None:
        self._source, self._run, self._program = source, run, program
        self._report_format, self._live_tools = report_format, live_tools
        self._is_trace = not is_recording_file(source)
        self._recording = load_replay_source(source, run)
        self._collector = CardCollector(card_options) if card_options else None

    def run_replay(self) -> int:
        return self._report_result(self._replay_once(create_engine(self._recording, live_tools=self._live_tools)))

    def run_calibration(self) -> int:
        recording, result = calibrate_recording(self._recording, self._replay_once, live_tools=self._live_tools)
        if recording is not self._recording:
            path = self._source
            if self._is_trace:
                path = str(build_derived_path(self._source, "calibrated"))
            write_recording(recording, path)
            result.notes.append(f"the calibration is saved in {path}")
        return self._report_result(result)

    def run_fork(self, fork_at: int | None, override_texts: Sequence[str]) -> int:
        overrides = parse_overrides(override_texts, self._recording)
        session = ForkSession(self._recording, fork_at=fork_at, overrides=overrides, live_tools=self._live_tools)
        session_run = run_live(session, partial(self._launch_command, session.build_recording))
        result = session.finish(session_run.command_exit.status)
        if not session.is_live or result.drift or result.blocked_tool:
            result.notes += session_run.problems
            return self._report_result(result)
        path = build_derived_path(self._source, "fork")
        write_recording(session.build_recording(session_run.command_exit.status), path)
        print_notes([*session_run.problems, *result.notes, f"the fork is saved in {path}"])
        self._save_cards()
        output, read_options = Output(self._report_format, no_pager=True), create_read_options()
        return run_diff(self._source, str(path), output=output, run=self._run, read_options=read_options)

    def _replay_once(self, engine: ReplayEngine) -> ReplayResult:
        recorder = Recorder(self._recording.case)
        # A trace can be served in any protocol.
        is_trace = is_trace_recording(self._recording)
        requests = [event.request for event in self._recording.events]
        session_run = run_offline(
            ObservedSession(engine, recorder) if self._collector else engine,
            partial(self._launch_command, recorder.build_recording),
            None if is_trace else {request.protocol for request in requests if request.channel == "http"},
            live_tools=self._live_tools,
        )
        result = engine.finish(session_run.command_exit.status)
        result.notes += session_run.problems
        return result

    def _launch_command(self, build_recording: Callable[[int], Recording], overrides: Mapping[str, str]) -> CommandExit:
        command = Command(self._program, overrides, is_stdout_redirected=self._report_format != "text")
        if self._collector:
            command_exit = self._collector.run_command(command, build_recording)
        else:
            command_exit = asyncio.run(run_command(command, copy_environment()))
        if command_exit.is_canceled:
            raise KeyboardInterrupt
        return command_exit

    def _save_cards(self) -> None:
        if self._collector:
            self._collector.save_cards()

    def _report_result(self, result: ReplayResult) -> int:
        self._save_cards()
        source_name = get_path_name(self._source)
        Output(self._report_format, no_pager=True).print_report(
            lambda buffer: write_replay_result(buffer, result, source_name),
            lambda _: render_replay_result(result, source_name, self._report_format),
        )
        if result.blocked_tool and not result.drift:
            raise InputError(
                f"the replay stopped before {result.blocked_tool}, which would run for real.",
                "add --live-tools, or make the tool @replayable",
            )
        return EXIT_STATUS_BY_VERDICT[result.verdict]
