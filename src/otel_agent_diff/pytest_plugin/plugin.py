"""The pytest entry point: options, the `agent_diff` fixture and the terminal summary.

Every pytest run imports this module, so it imports the rest of the pipeline only inside functions. `__lazy_modules__`
would not help, because pytest reads every attribute of a plugin module.
"""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pytest

from otel_agent_diff.errors import InputError
from otel_agent_diff.pytest_plugin.config import (
    ADD_OPTION,
    COLLECTED_ITEMS_KEY,
    FAILURE_DIRECTORY_SETTING,
    FAILURE_SUFFIXES,
    FROM_REPEATS_OPTION,
    INTERRUPTED_REPEATS_KEY,
    MARKER_ARGUMENTS,
    PLUGIN_NAME,
    RECORDING_SUFFIX,
    REPEAT_ATTRIBUTE,
    REPEAT_OPTION,
    SETTING_DESCRIPTIONS,
    SHOW_VALUES_OPTION,
    UNUSED_BASELINES_KEY,
    UPDATE_OPTION,
    CheckResult,
    RepeatResult,
    WrittenFile,
    format_path,
    get_failure_directory,
    get_repeat_directory,
    is_color_enabled,
    uses_agent_diff,
)

if TYPE_CHECKING:
    from otel_agent_diff.pytest_plugin.fixture import AgentDiff
    from otel_agent_diff.pytest_plugin.hooks import AgentDiffHooks

_HOOKS_KEY = pytest.StashKey["AgentDiffHooks"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("otel-agent-diff")
    group.addoption(
        UPDATE_OPTION, action="store_true", help="Write missing baselines and recordings, and replace those that fail."
    )
    group.addoption(
        ADD_OPTION, action="store_true", help="Keep the baselines, and add a run that differs as an alternative route."
    )
    group.addoption(
        REPEAT_OPTION,
        type=int,
        metavar="N",
        help="Run each agent test N times, and save its runs for `otel-agent-diff learn` instead of comparing them.",
    )
    group.addoption(
        FROM_REPEATS_OPTION,
        action="store_true",
        help=f"With {UPDATE_OPTION} or {ADD_OPTION}: run no test, and use the runs that {REPEAT_OPTION} saved.",
    )
    group.addoption(
        SHOW_VALUES_OPTION,
        action="store_true",
        help="Put each run's arguments, results and text in its report, page and saved card. Baselines are unaffected.",
    )
    parser.addini(
        FAILURE_DIRECTORY_SETTING,
        "The directory for the card and the HTML page of each failed test.",
        default="agent-diff-failures",  # Not hidden, because actions/upload-artifact skips hidden files.
    )
    for name, description in SETTING_DESCRIPTIONS.items():
        parser.addini(f"{PLUGIN_NAME}_{name}", description)


def pytest_configure(config: pytest.Config) -> None:
    _check_options(config)
    if config.getoption(FROM_REPEATS_OPTION):
        config.option.dist = "no"  # No test runs, and an xdist controller would not collect the tests.
    config.addinivalue_line(
        "markers",
        f"{PLUGIN_NAME}({', '.join(MARKER_ARGUMENTS)}): compare the test's agent run with its baseline cards.",
    )
    config.stash[COLLECTED_ITEMS_KEY], config.stash[UNUSED_BASELINES_KEY] = [], set()
    config.stash[INTERRUPTED_REPEATS_KEY] = []


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Remove the cards and pages of the previous session's failures, before any xdist worker starts."""
    config = session.config
    if hasattr(config, "workerinput") or config.option.collectonly:
        return
    for suffix in FAILURE_SUFFIXES:
        for path in get_failure_directory(config).glob(f"*{suffix}"):
            with suppress(OSError):
                path.unlink()


@pytest.fixture
def agent_diff(request: pytest.FixtureRequest) -> AgentDiff:
    """Capture the agent run in the test's body, and fail the test unless the run passes one of its baselines."""
    return _ensure_hooks_registered(request.config).create_fixture(request)


@pytest.hookimpl(tryfirst=True)
def pytest_itemcollected(item: pytest.Item) -> None:
    """Record `item` before deselection, so that the baselines of a deselected test are not reported as unused."""
    item.config.stash[COLLECTED_ITEMS_KEY].append(item)


def pytest_collection_finish(session: pytest.Session) -> None:
    if any(map(uses_agent_diff, session.config.stash[COLLECTED_ITEMS_KEY])):
        _ensure_hooks_registered(session.config)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> bool | None:
    """Make the saved runs of the selected tests their baselines, instead of running the tests."""
    config = session.config
    if not config.getoption(FROM_REPEATS_OPTION) or config.option.collectonly:
        return None
    from otel_agent_diff.pytest_plugin.repeat import accept_saved_runs
    from otel_agent_diff.report.text import escape_control_characters

    try:
        written_files, skipped_tests = accept_saved_runs(config, session.items)
    except InputError as error:
        pytest.exit(escape_control_characters(f"{error.problem} hint: {error.hint}"), pytest.ExitCode.USAGE_ERROR)
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        _list_written_files(terminal, written_files)
        for test in skipped_tests:
            terminal.line(f"skipped  {escape_control_characters(test)}")
        terminal.line(f"Baselines: {len(written_files):,} written. Commit them, and run pytest.")
    return True


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Tell the xdist worker `node` whether the controller's terminal uses color."""
    node.workerinput[PLUGIN_NAME] = is_color_enabled(node.config)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Collect the unused baselines that the xdist worker `node` found."""
    node.config.stash[UNUSED_BASELINES_KEY].update(getattr(node, "workeroutput", {}).get(PLUGIN_NAME, ()))


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> Generator[None]:
    yield
    reports = [report for reports in terminalreporter.stats.values() for report in reports]
    results = [result for report in reports for result in getattr(report, PLUGIN_NAME, ())]
    unused_paths = config.stash[UNUSED_BASELINES_KEY]
    if results or unused_paths:
        _write_summary(terminalreporter, results, unused_paths)
    if any(getattr(report, "when", None) == "call" and report.failed for report in reports):
        _write_failure_summary(terminalreporter, config)
    if config.getoption(REPEAT_OPTION) and not config.option.collectonly:
        repeats = [getattr(report, REPEAT_ATTRIBUTE) for report in reports if hasattr(report, REPEAT_ATTRIBUTE)]
        _write_repeat_summary(terminalreporter, config, repeats + config.stash[INTERRUPTED_REPEATS_KEY])
        if any(kind == "Recordings" for kind, *_ in results):
            terminalreporter.line("Tests with replay=True were not repeated, because a replay does not vary.")


def _check_options(config: pytest.Config) -> None:
    is_updating, is_adding, repeat_count = map(config.getoption, (UPDATE_OPTION, ADD_OPTION, REPEAT_OPTION))
    if is_updating and is_adding:
        raise pytest.UsageError(f"{UPDATE_OPTION} replaces baselines and {ADD_OPTION} keeps them: pass only one")
    if repeat_count is not None and repeat_count < 1:
        raise pytest.UsageError(f"{REPEAT_OPTION} must be at least 1, but is {repeat_count}")
    if config.getoption(FROM_REPEATS_OPTION):
        if repeat_count:
            raise pytest.UsageError(f"{REPEAT_OPTION} runs tests and {FROM_REPEATS_OPTION} runs none: pass only one")
        if not (is_updating or is_adding):
            raise pytest.UsageError(
                f"{FROM_REPEATS_OPTION} needs {UPDATE_OPTION} to replace the baselines, or {ADD_OPTION} to keep them"
            )


def _ensure_hooks_registered(config: pytest.Config) -> AgentDiffHooks:
    """Return the per-test hooks, and register them on first use."""
    if _HOOKS_KEY not in config.stash:
        from otel_agent_diff.pytest_plugin.hooks import AgentDiffHooks

        config.stash[_HOOKS_KEY] = AgentDiffHooks(config)
        config.pluginmanager.register(config.stash[_HOOKS_KEY])
    return config.stash[_HOOKS_KEY]


def _write_summary(terminal: Any, results: list[CheckResult], unused_paths: set[str]) -> None:
    """Write the summary to `terminal`. Each of `results` is one check of a test, with the file that it wrote."""
    from otel_agent_diff.report.text import escape_control_characters

    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for kind, outcome, *_ in results:
        counts[kind][outcome] += 1
    for path in unused_paths:
        counts["Recordings" if path.endswith(RECORDING_SUFFIX) else "Baselines"]["unused"] += 1
    terminal.section("otel-agent-diff")
    _list_written_files(terminal, sorted((path, changes) for _, _, path, changes in results if path))
    for path in sorted(unused_paths):
        terminal.line(f"unused   {escape_control_characters(path)}")
    for label, count in sorted(counts.items()):
        totals = ", ".join(f"{count[name]:,} {name}" for name in ("passed", "failed", "written", "unused"))
        terminal.line(f"{label}: {totals}.", red=bool(count["failed"]))
    if "Baselines" in counts:
        terminal.line(f"{UPDATE_OPTION} writes baselines; {ADD_OPTION} adds an alternative baseline.")
    if "Recordings" in counts:
        terminal.line(f"{UPDATE_OPTION} records the tests whose recording is missing or has drifted.")
    if unused_paths:
        terminal.line("No test owns the unused files: delete them, or rename them after their test.")


def _list_written_files(terminal: Any, files: list[WrittenFile]) -> None:
    from otel_agent_diff.report.text import escape_control_characters

    for path, changes in files:
        terminal.line(f"written  {escape_control_characters(path)}\n{changes}".rstrip())


def _write_failure_summary(terminal: Any, config: pytest.Config) -> None:
    directory = get_failure_directory(config)
    if test_count := len(list(directory.glob(f"*{FAILURE_SUFFIXES[0]}"))):
        from otel_agent_diff.report.text import pluralize

        tests = pluralize(test_count, "failed test")
        terminal.line(f"Saved the card and the HTML page of {tests} in {format_path(config, directory)}.")


def _write_repeat_summary(terminal: Any, config: pytest.Config, results: list[RepeatResult]) -> None:
    """Write the numbers of saved and failed repeats in `results` to `terminal`, and the next commands."""
    from otel_agent_diff.report.text import escape_control_characters, pluralize

    repeat_count = config.getoption(REPEAT_OPTION)
    directory = format_path(config, get_repeat_directory(config))
    saved_counts = [saved_count for _, saved_count, _ in results if saved_count]
    partial_results = sorted(result for result in results if result[1] < repeat_count and any(result[1:]))
    terminal.section("otel-agent-diff repeats")
    for node_id, saved_count, failed_count in partial_results:
        counts = f"{saved_count} of {repeat_count} saved, {failed_count} failed and left out"
        terminal.line(f"{escape_control_characters(node_id)}: {counts}", red=bool(failed_count))
    terminal.line(
        f"Saved {pluralize(sum(saved_counts), 'run')} of {pluralize(len(saved_counts), 'test')} in {directory}, "
        "without comparing them with baselines."
    )
    if not saved_counts:
        return
    if (earlier_count := len(list(get_repeat_directory(config).glob("*/*.json"))) - sum(saved_counts)) > 0:
        terminal.line(f"{directory} also holds {pluralize(earlier_count, 'earlier run')}, which learn reads too.")
    terminal.line("Next, save the output of this command as otel-agent-diff.toml:")
    terminal.line(f"    otel-agent-diff learn {shlex.quote(directory)}")
    update_option = next(filter(config.getoption, (UPDATE_OPTION, ADD_OPTION)), None)
    if update_option and partial_results:
        terminal.line("The baselines of the tests listed above were not changed.")
    if not update_option or partial_results:
        terminal.line("Then make the saved runs the baselines:")
        terminal.line(f"    pytest {update_option or UPDATE_OPTION} {FROM_REPEATS_OPTION}")
