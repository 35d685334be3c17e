"""Record and replay a block of Python code."""

import asyncio
import inspect
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from otel_agent_diff.errors import InputError
from otel_agent_diff.recordings.files import is_recording_file, write_recording
from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.replay.calibration import calibrate_recording
from otel_agent_diff.replay.derived_paths import build_derived_path, build_failed_path
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.interception import build_replayable_recording, intercept_process
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.recording_checks import check_recording_path, find_failure_overwrite
from otel_agent_diff.replay.report import render_replay_result
from otel_agent_diff.replay.result import ReplayResult
from otel_agent_diff.replay.trace_engine import create_engine


class ReplayError(AssertionError):
    """A replay drifted, was stopped or is incomplete. The message is the report, and `result` its data."""

    def __init__(self, message: str, result: ReplayResult | None = None) -> None:
        super().__init__(message)
        self.result = result


class _Block:
    """A context manager for `with` and `async with`. It is not a generator, which fails on a frozen exception."""

    _stack: ExitStack

    def _start(self) -> ExitStack:
        raise NotImplementedError

    def _finish(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._stack = self._start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        __tracebackhide__ = True
        self._stack.close()
        if isinstance(error, SystemExit) and not error.code:
            error = None
        if error is None or isinstance(error, Exception | SystemExit):  # Otherwise the run was interrupted.
            self._finish(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        __tracebackhide__ = True
        self.__exit__(_, error, __)


class recording(_Block):
    """Record the requests and `@replayable` calls of the block, in every thread, and write them to `path` on exit.

    A block that raises replaces no file: if `path` exists, the run is saved beside it as `NAME.failed.jsonl`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()  # The block may change the working directory.

    def _start(self) -> ExitStack:
        check_recording_path(str(self._path))
        self._recorder = Recorder()
        return intercept_process(self._recorder, None)

    def _finish(self, error: BaseException | None) -> None:
        if error is None:
            recorded_run = build_replayable_recording(self._recorder)
            if overwrite_error := find_failure_overwrite(recorded_run, str(self._path)):
                raise overwrite_error
            write_recording(recorded_run, self._path)
            return
        path = build_failed_path(self._path) if self._path.exists() else self._path
        try:
            write_recording(build_replayable_recording(self._recorder), path)
            note = f"otel-agent-diff recorded the failed run in {path}"
        except InputError as write_error:
            note = f"otel-agent-diff saved no recording: {write_error}"
        BaseException.__setattr__(error, "__notes__", [*getattr(error, "__notes__", []), note])  # It may be frozen.


class replaying(_Block):
    """Serve the block's requests from `path`, a recording or a trace. Raise `ReplayError` on exit unless it passes.

    `live_tools` lets tools that are not `@replayable` write for real. `run` selects one run of a trace, by its case
    name or the start of its id. After the block, `result` holds the outcome.
    """

    def __init__(self, path: str | os.PathLike[str], live_tools: bool = False, *, run: str | None = None) -> None:
        self.result: ReplayResult | None = None
        self._source_name, self._path = os.fspath(path), Path(path).absolute()
        self._live_tools, self._run = live_tools, run

    def calibrate(self, run_agent: Callable[[], object]) -> Path:
        """Replay `run_agent` twice, store which values differed, and return the path of the calibrated recording.

        `run_agent` may be a coroutine function. Raise `ReplayError`, and change no file, if a replay does not pass.
        """
        errors: list[Exception] = []

        def replay_once(engine: ReplayEngine) -> ReplayResult:
            with intercept_process(engine, source):
                try:
                    if inspect.iscoroutine(outcome := run_agent()):
                        asyncio.run(outcome)
                except Exception as error:  # The recorded run may have failed too, so the engine decides.
                    errors.append(error)
            return engine.finish()

        source = self._load_source()
        calibrated, result = calibrate_recording(source, replay_once, live_tools=self._live_tools)
        self._check_result(result, errors[-1] if errors else None)
        output_path = self._path if is_recording_file(self._path) else build_derived_path(self._path, "calibrated")
        write_recording(calibrated, output_path)
        return output_path

    def _load_source(self) -> Recording:
        from otel_agent_diff.replay.trace_source import load_replay_source  # It imports the readers of traces.

        return load_replay_source(self._path, self._run)

    def _start(self) -> ExitStack:
        source = self._load_source()
        self._engine = create_engine(source, live_tools=self._live_tools)
        return intercept_process(self._engine, source)

    def _finish(self, error: BaseException | None) -> None:
        __tracebackhide__ = True
        self._check_result(self._engine.finish(), error)

    def _check_result(self, result: ReplayResult, error: BaseException | None) -> None:
        __tracebackhide__ = True
        self.result = result
        if result.verdict != "pass":
            raise ReplayError(render_replay_result(result, self._source_name).rstrip(), result) from error
