"""Save the runs of `--agent-diff-repeat` for `learn`, and turn saved runs into baselines.

Only a run that could be a baseline is saved, so the directory needs no review before either use.
"""

import os
from collections.abc import Iterable
from pathlib import Path

import pytest

from otel_agent_diff.baselines.store import (
    build_file_stem,
    find_baseline_files,
    generate_available_paths,
    save_baselines,
)
from otel_agent_diff.card.model import RunCard
from otel_agent_diff.errors import InputError
from otel_agent_diff.pytest_plugin.config import (
    REPEAT_OPTION,
    FixtureSettings,
    RepeatResult,
    WrittenFile,
    format_path,
    get_repeat_directory,
    uses_agent_diff,
    uses_replay,
)
from otel_agent_diff.pytest_plugin.fixture import AgentDiff, get_test_name, read_card
from otel_agent_diff.pytest_plugin.messages import format_error


class RepeatedTest:
    """The saved runs of one test, and the reports of the one repeat that pytest reports."""

    def __init__(self, item: pytest.Item, repeat_count: int) -> None:
        self._item, self._repeat_count = item, repeat_count
        self._directory, self._file_stem = _get_run_directory(item), build_file_stem(get_test_name(item))
        self._failed_count = 0
        self.cards: list[RunCard] = []
        self.reports: list[pytest.TestReport] = []

    def add_repeat(self, number: int, reports: list[pytest.TestReport], card: RunCard | None) -> None:
        """Save `card`, which is None if repeat `number` did not pass. The first repeat that failed is reported."""
        if card:
            try:
                self._save_card(card)
            except InputError as error:
                reports[-1].outcome, reports[-1].longrepr = "failed", format_error(error)
        if not self._failed_count:
            self.reports = reports
        is_skipped = any(report.skipped or hasattr(report, "wasxfail") for report in reports)
        # A failed subtest leaves no card, although `reports` all passed.
        if any(report.failed for report in reports) or not (card or is_skipped):
            self._failed_count += 1
        for report in reports:
            if report.failed:
                report.sections.append(("otel-agent-diff", f"This is repeat {number} of {self._repeat_count}."))

    def build_result(self) -> RepeatResult:
        return self._item.nodeid, len(self.cards), self._failed_count

    def _save_card(self, card: RunCard) -> None:
        # Earlier runs may be of another version of the agent. They are removed only once a new run replaces them.
        stale_paths = [] if self.cards else _list_run_files(self._item)
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            (self._directory.parent / ".gitignore").write_text("*\n")
        except OSError as error:
            raise InputError(
                f"cannot save the run in {self._directory}: {error.strerror}.", "check that it can be written"
            ) from None
        save_baselines([card], stale_paths, generate_available_paths(self._directory, self._file_stem))
        self.cards.append(card)


def accept_saved_runs(config: pytest.Config, items: Iterable[pytest.Item]) -> tuple[list[WrittenFile], list[str]]:
    """Make the saved runs of `items` their baselines. Return the written files, and a line per skipped test.

    Raises `InputError`, before any file is written, if a saved run is unusable or none exists.
    """
    fixtures, skipped = [], []
    remedy = f"collect runs with pytest {REPEAT_OPTION} N"
    for item in items:
        if not uses_agent_diff(item) or uses_replay(item):
            continue
        if not (cards := [read_card(path, remedy) for path in _list_run_files(item)]):
            skipped.append(f"{item.nodeid}: no saved run")
            continue
        fixtures.append(fixture := AgentDiff(item, FixtureSettings()))
        if fixture.has_newer_baseline(cards):
            skipped.append(f"{item.nodeid}: a baseline is newer than the saved runs")
        else:
            fixture.plan_repeat_update(cards)
    if not fixtures:
        directory = format_path(config, get_repeat_directory(config))
        raise InputError(f"{directory} holds no run of the selected tests.", remedy)
    return [file for fixture in fixtures for file in fixture.save_baselines()], skipped


def _get_run_directory(item: pytest.Item) -> Path:
    test_file = os.path.relpath(item.path.with_suffix(""), item.config.rootpath)
    return get_repeat_directory(item.config) / build_file_stem(test_file)


def _list_run_files(item: pytest.Item) -> list[Path]:
    return find_baseline_files(_get_run_directory(item)).get(build_file_stem(get_test_name(item)), [])
