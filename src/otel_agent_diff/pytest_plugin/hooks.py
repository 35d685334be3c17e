"""Per-test hooks: capture the test's body, check the run in the call phase, and write a baseline after teardown."""

import time
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, cast

import pytest

from otel_agent_diff.baselines.store import build_file_stem, find_baseline_files
from otel_agent_diff.environment import is_pytest_call_phase
from otel_agent_diff.errors import InputError
from otel_agent_diff.pytest_plugin.config import (
    ADD_OPTION,
    COLLECTED_ITEMS_KEY,
    INTERRUPTED_REPEATS_KEY,
    PLUGIN_NAME,
    RECORDING_DIRECTORY_NAME,
    RECORDING_SUFFIX,
    REPEAT_ATTRIBUTE,
    REPEAT_OPTION,
    UNUSED_BASELINES_KEY,
    UPDATE_OPTION,
    CheckOutcome,
    CheckResult,
    FileKind,
    WrittenFile,
    format_path,
    get_failure_directory,
    get_repeat_directory,
    is_color_enabled,
    resolve_settings,
    uses_agent_diff,
    uses_replay,
)
from otel_agent_diff.pytest_plugin.failures import FailureFiles
from otel_agent_diff.pytest_plugin.fixture import (
    BASELINE_DIRECTORY_NAME,
    AgentDiff,
    get_baseline_directory,
    get_test_name,
)
from otel_agent_diff.pytest_plugin.messages import format_error
from otel_agent_diff.pytest_plugin.repeat import RepeatedTest
from otel_agent_diff.pytest_plugin.rerun import is_passing_report, run_test_unlogged
from otel_agent_diff.worktree.exclusions import exclude_directory

if TYPE_CHECKING:
    from otel_agent_diff.pytest_plugin.replay import ReplayedTest


class AgentDiffHooks:
    """The hooks, and the state of the current test. A pytest process runs one test at a time."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._checked_items = {item for item in config.stash[COLLECTED_ITEMS_KEY] if uses_agent_diff(item)}
        # Another xdist worker may write a baseline while a test watches files.
        for test_directory in {item.path.parent for item in self._checked_items}:
            exclude_directory(test_directory / BASELINE_DIRECTORY_NAME)
            exclude_directory(test_directory / RECORDING_DIRECTORY_NAME)
        exclude_directory(get_repeat_directory(config))
        exclude_directory(get_failure_directory(config))
        self._is_repeating = False
        self._has_failed_repeat = False
        self._updated_test: ReplayedTest | None = None  # Set during the runs that update one recording.
        self._reset_test_state()

    def _reset_test_state(self) -> None:
        self._setup_time_ns = time.time_ns()
        self._fixture: AgentDiff | None = None
        self._has_nonpassing_report = False
        self._replay: ReplayedTest | None = None
        self._placeholder_keys = ExitStack()
        self._outcomes: dict[FileKind, CheckOutcome] = {}

    def create_fixture(self, request: pytest.FixtureRequest) -> AgentDiff:
        """Create the fixture value for the test of `request`, or fail the test if its settings are invalid."""
        try:
            if is_pytest_call_phase():
                raise InputError(
                    f"{PLUGIN_NAME} was requested too late: the test's body has already started.",
                    "declare it as a parameter of the test",
                )
            self._fixture = AgentDiff(request.node, resolve_settings(request))
        except InputError as error:
            _fail_test(format_error(error))
        self._checked_items.add(request.node)
        if not self._has_failed_repeat:
            FailureFiles(request.node).remove_files()  # A plugin may rerun a failed test, which may then pass.
        return self._fixture

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """Update the recording of `item`, or repeat it. Both take several runs, of which one is reported."""
        is_replayed = uses_replay(item)
        if not (uses_agent_diff(item) and self._config.getoption(UPDATE_OPTION if is_replayed else REPEAT_OPTION)):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in (self._update_recording if is_replayed else self._repeat_test)(item, nextitem):
            if report.when == "teardown":
                self._finish_test(report)
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _update_recording(self, item: pytest.Item, next_item: pytest.Item | None) -> list[pytest.TestReport]:
        self._updated_test = _create_replayed_test(item)
        try:
            return self._updated_test.update_recording(next_item)
        finally:
            self._updated_test = None

    def _repeat_test(self, item: pytest.Item, next_item: pytest.Item | None) -> list[pytest.TestReport]:
        """Run `item` repeatedly and save each run. With an update option, plan to make the runs its baselines."""
        repeat_count = self._config.getoption(REPEAT_OPTION)
        test, self._is_repeating = RepeatedTest(item, repeat_count), True
        try:
            for number in range(1, repeat_count + 1):
                # With the parent as the next item, pytest tears down only the function-scoped fixtures.
                successor = next_item if number == repeat_count else cast("pytest.Item", item.parent)
                reports = run_test_unlogged(item, successor, is_rerun=number > 1)
                card = self._fixture.repeat_card if self._fixture and not self._has_nonpassing_report else None
                test.add_repeat(number, reports, card)
                self._has_failed_repeat |= any(report.failed for report in reports)
        except BaseException:
            self._config.stash[INTERRUPTED_REPEATS_KEY].append(test.build_result())
            raise
        finally:
            self._is_repeating = self._has_failed_repeat = False
        teardown_report, self._outcomes = test.reports[-1], {}
        setattr(teardown_report, REPEAT_ATTRIBUTE, test.build_result())
        is_updating = self._config.getoption(UPDATE_OPTION) or self._config.getoption(ADD_OPTION)
        if is_updating and self._fixture and len(test.cards) == repeat_count:
            try:
                self._fixture.plan_repeat_update(test.cards)
                self._outcomes["Baselines"] = "passed"
            except InputError as error:
                teardown_report.outcome, teardown_report.longrepr = "failed", format_error(error)
                self._outcomes["Baselines"] = "failed"
        return test.reports

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        """Request the fixture for `item` if it only has the marker."""
        self._reset_test_state()
        if isinstance(item, pytest.Function) and uses_agent_diff(item) and PLUGIN_NAME not in item.fixturenames:
            item.fixturenames = [*item.fixturenames, PLUGIN_NAME]  # Copied: all parametrizations share the list.
        if uses_replay(item):
            self._replay = self._updated_test or _create_replayed_test(item)
            self._placeholder_keys = self._replay.supply_placeholder_keys()
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        """Remove the placeholder keys after the fixtures, which may restore the variables that they found."""
        with self._placeholder_keys:
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        __tracebackhide__ = True
        if not self._fixture:
            return (yield)
        with self._fixture.start_capture(self._setup_time_ns, self._replay.list_spans if self._replay else list):
            if self._replay:
                yield from self._call_with_replay(self._replay)
            else:
                yield
        if self._replay and not self._fixture.needs_card():
            return None
        try:
            failure_message = self._fixture.check_run(is_color_enabled(self._config), is_repeat=self._is_repeating)
        except InputError as error:
            failure_message = format_error(error)
        self._set_outcome("Baselines", failure_message)
        return None

    def _call_with_replay(self, replay: "ReplayedTest") -> Generator[None]:
        __tracebackhide__ = True
        try:
            interception = replay.start_session()
        except InputError as error:
            self._set_outcome("Recordings", format_error(error))
        try:
            with interception:
                yield
        except (Exception, pytest.fail.Exception) as error:
            self._check_replay(replay, error)
            del self._outcomes["Recordings"]  # The test failed by itself.
            raise
        self._check_replay(replay, None)

    def _check_replay(self, replay: "ReplayedTest", test_error: BaseException | None) -> None:
        try:
            failure_message = replay.finish_session(test_error, is_color_enabled(self._config))
        except InputError as error:
            failure_message = format_error(error)
        self._set_outcome("Recordings", failure_message)

    def _set_outcome(self, kind: FileKind, failure_message: str | None) -> None:
        """Store the outcome of the check against the files of `kind`, and fail the test if it has a message."""
        self._outcomes[kind] = "failed" if failure_message else "passed"
        if failure_message:
            _fail_test(failure_message)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Detect failures of subtests and unittest cases, which pytest reports without raising."""
        if not is_passing_report(report):
            self._has_nonpassing_report = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self.pytest_runtest_logreport(report)  # Plugins that rerun tests delay this hook.
        if report.failed and report.when == "call" and self._fixture and not self._has_failed_repeat:
            FailureFiles(item).save_files(self._fixture, report)
        if report.when == "teardown" and not (self._updated_test or self._is_repeating):
            self._finish_test(report)
        return report

    def _finish_test(self, report: pytest.TestReport) -> None:
        """Write the test's files if every phase passed, and attach the outcomes to `report`, that of the teardown."""
        results: list[CheckResult] = []
        for kind, outcome in self._outcomes.items():
            if outcome == "failed":
                results.append((kind, outcome, "", ""))
            elif not self._has_nonpassing_report and report.passed:
                try:
                    written_files = self._save_files(kind)
                    results += [(kind, "written", *file) for file in written_files] or [(kind, outcome, "", "")]
                except InputError as error:
                    report.outcome, report.longrepr = "failed", format_error(error)
                    results.append((kind, "failed", "", ""))
        if results:
            setattr(report, PLUGIN_NAME, results)
        self._reset_test_state()

    def _save_files(self, kind: FileKind) -> list[WrittenFile]:
        assert self._fixture is not None
        if self._replay and kind == "Recordings":
            return [(path, "")] if (path := self._replay.save_recording()) else []
        return self._fixture.save_baselines()

    def pytest_sessionfinish(self) -> None:
        config = self._config
        replayed_items = filter(uses_replay, self._checked_items)
        unused_paths = [
            *self._find_unused_files(self._checked_items, BASELINE_DIRECTORY_NAME, ".json"),
            *self._find_unused_files(replayed_items, RECORDING_DIRECTORY_NAME, RECORDING_SUFFIX),
        ]
        config.stash[UNUSED_BASELINES_KEY].update(format_path(config, path) for path in unused_paths)
        if hasattr(config, "workeroutput"):
            config.workeroutput[PLUGIN_NAME] = sorted(config.stash[UNUSED_BASELINES_KEY])

    def _find_unused_files(self, items: Iterable[pytest.Item], parent_name: str, suffix: str) -> Iterator[Path]:
        """Yield the files with `suffix` in the directories `parent_name` that belong to none of `items`."""
        stems_by_file = defaultdict(set)
        for item in items:
            stems_by_file[item.path].add(build_file_stem(get_test_name(item)))
        test_files = {item.path for item in self._config.stash[COLLECTED_ITEMS_KEY]}
        # With --last-failed or a node id, a test that still exists may not have been collected.
        if not self._config.getoption("lf", False) and not any("::" in argument for argument in self._config.args):
            for test_file in test_files:
                for stem, paths in find_baseline_files(get_baseline_directory(test_file, parent_name), suffix).items():
                    if stem not in stems_by_file[test_file]:
                        yield from paths
        for test_directory in {file.parent for file in test_files if (file.parent / parent_name).is_dir()}:
            used_directories = {get_baseline_directory(file, parent_name) for file in test_directory.iterdir()}
            for directory in set((test_directory / parent_name).iterdir()) - used_directories:
                for paths in find_baseline_files(directory, suffix).values():
                    yield from paths


def _create_replayed_test(item: pytest.Item) -> "ReplayedTest":
    from otel_agent_diff.pytest_plugin.replay import ReplayedTest  # Python 3.13 has no lazy imports.

    return ReplayedTest(item)


def _fail_test(message: str) -> NoReturn:
    raise pytest.fail.Exception(message, pytrace=False) from None
