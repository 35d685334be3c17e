"""The value of the `agent_diff` fixture, which checks one test's run against its baselines or updates them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import pytest
from msgspec.structs import replace

from otel_agent_diff.api import validate_content_level
from otel_agent_diff.baselines.store import (
    build_file_stem,
    find_baseline_files,
    generate_available_paths,
    save_baselines,
)
from otel_agent_diff.baselines.update import (
    BaselineUpdate,
    UpdateMode,
    plan_baseline_update,
    reject_failed_run,
    validate_baseline,
)
from otel_agent_diff.card.model import ContentLevel, RunCard
from otel_agent_diff.compare.invariants import check_rules
from otel_agent_diff.compare.model import Diff
from otel_agent_diff.environment import KEY_VARIABLE
from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.file import locate_policy, resolve_policy
from otel_agent_diff.progress import skip_progress
from otel_agent_diff.pytest_plugin.capture import SpanCapture, SpanSource
from otel_agent_diff.pytest_plugin.config import (
    ADD_OPTION,
    EXPECT_FAILURE_ARGUMENT,
    PLUGIN_NAME,
    REPEAT_OPTION,
    SHOW_VALUES_OPTION,
    UPDATE_OPTION,
    FixtureSettings,
    WrittenFile,
    format_path,
)
from otel_agent_diff.pytest_plugin.messages import format_failure
from otel_agent_diff.report.accepted import render_accepted_changes
from otel_agent_diff.report.labels import format_reasons
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.diff import write_diff_report
from otel_agent_diff.report.violations import render_rule_checks
from otel_agent_diff.sources.files import FileSource
from otel_agent_diff.sources.key_selection import KeySelector
from otel_agent_diff.sources.loader import limit_content
from otel_agent_diff.suite.cases import compare_with_nearest_baseline
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import get_configured_hasher

BASELINE_DIRECTORY_NAME = "__cards__"

_RUN_NAME = "this run"


def get_test_name(item: pytest.Item) -> str:
    """Return the id of `item` within its file. Its node id would vary with the root directory and the xdist group."""
    nodes = item.listchain()
    file_index = max(index for index, node in enumerate(nodes) if isinstance(node, pytest.File))
    return "::".join(node.name for node in nodes[file_index + 1 :])


def get_case_name(item: pytest.Item) -> str:
    return f"{item.path.name}::{get_test_name(item)}"


def get_baseline_directory(test_file: Path, parent_name: str = BASELINE_DIRECTORY_NAME) -> Path:
    """Return the directory, within `parent_name`, for the cards or recordings of the tests in `test_file`."""
    return test_file.parent / parent_name / build_file_stem(test_file.name.removesuffix(".py"))


class AgentDiff:
    """The fixture value. A test may call `card()` for its own assertions; the plugin's hooks call the other methods."""

    def __init__(self, item: pytest.Item, settings: FixtureSettings) -> None:
        validate_content_level(settings.content)
        self._config, self._settings = item.config, settings
        self._rules_policy, self._policy_notes = resolve_policy(settings.policy_source, str(item.path.parent))
        self._policy = replace(self._rules_policy, rules=())  # `check_rules` applies them, with the arguments.
        self._policy_path = locate_policy(settings.policy_source, str(item.path.parent))
        self._case_name = get_case_name(item)
        self._directory = get_baseline_directory(item.path)
        self._file_stem = build_file_stem(get_test_name(item))
        paths = find_baseline_files(self._directory).get(self._file_stem, [])
        self._stored = {path: _try_read_baseline(path) for path in paths}
        # A first baseline is unkeyed by default: its inputs are in the same repository, and CI must need no secret.
        self._hasher = KeySelector(
            list(filter(None, self._stored.values())),
            lambda: get_configured_hasher() or Hasher(),
            follows_format=not any(map(self._config.getoption, (UPDATE_OPTION, ADD_OPTION, REPEAT_OPTION))),
        ).main_hasher
        self._report_content: ContentLevel = "all" if self._config.getoption(SHOW_VALUES_OPTION) else settings.content
        self._capture: SpanCapture | None = None
        self._pending_update = BaselineUpdate()
        self._accepted_cards: list[RunCard] = []  # The update's new cards, as the summary shows them.
        self.repeat_card: RunCard | None = None  # Set by `check_run` for a repeat that can be saved.

    def card(self) -> RunCard:
        """Build the card of what the test's body has done so far."""
        if not self._capture:
            raise InputError("card() was called before the test's body started.", "call it in the test, not a fixture")
        return self._capture.build_card(self._case_name, self._settings.content, self._hasher)

    def start_capture(self, setup_time_ns: int, list_fallback_spans: SpanSource) -> AbstractContextManager[object]:
        """Capture spans until the returned context exits. `setup_time_ns` is when the test's setup started."""
        self._capture = SpanCapture(setup_time_ns, list_fallback_spans)
        return self._capture.start_capture(self._settings.watch_directory)

    def needs_card(self) -> bool:
        """Return whether a replayed test also has a card: if it has one, watches files, or has sufficient spans."""
        assert self._capture is not None
        if self._stored or self._settings.watch_directory:
            return True
        if not self._capture.has_agent_spans():
            return False
        try:
            validate_baseline(_RUN_NAME, self.card(), self._policy, self._hasher)
        except InputError:
            return bool(self.check_rules(use_color=False))  # Rules hold even for a run that cannot be a baseline.
        return True

    def check_run(self, use_color: bool, *, is_repeat: bool) -> str | None:
        """Return the failure message if the run passes none of its baselines, and None otherwise.

        With an update option, plan the update instead. With `is_repeat`, only check that the run could be a baseline.
        Raises `InputError` if the run or a baseline is unusable.
        """
        if report := self.check_rules(use_color):
            return report
        card = self.card()
        if is_repeat:
            self._validate_new_baseline(card)
            self.repeat_card = card
            return None
        if self._config.getoption(UPDATE_OPTION):
            self._plan_update(card, self._stored, UpdateMode.REPLACE_ON_MISMATCH)
            return None
        baselines = {path: baseline or _read_baseline(path) for path, baseline in self._stored.items()}
        if self._config.getoption(ADD_OPTION):
            self._plan_update(card, baselines, UpdateMode.ADD)
            return None
        if not baselines:
            expected_path = self._format_path(self._directory / f"{self._file_stem}.json")
            raise InputError(
                f"the test has no baseline: {expected_path} does not exist.", f"write it with pytest {UPDATE_OPTION}"
            )
        return self._compare_with_baselines(card, baselines, use_color)

    def check_rules(self, use_color: bool) -> str | None:
        """Return the failure message if the run does not pass the policy's `[[rules]]`, and None otherwise."""
        if not self._rules_policy.rules:
            return None
        assert self._capture is not None
        card = self._capture.build_card(self._case_name, "tools", self._hasher)
        if (check := check_rules(card, self._rules_policy, self._hasher)).verdict == "pass":
            return None
        if self._report_content == "none":
            check.remove_content()
        buffer = render_rule_checks([check])
        heading = f"the agent's run does not pass the policy's rules: {', '.join(check.reasons)}"
        return format_failure(heading, buffer, use_color)

    def has_newer_baseline(self, cards: Sequence[RunCard]) -> bool:
        """Return whether a baseline started after all of `cards`, which may then be of an older agent."""
        last_start = max(card.started for card in cards)
        return any(baseline.started > last_start for baseline in self._stored.values() if baseline)

    def plan_repeat_update(self, cards: Sequence[RunCard]) -> None:
        """Plan to store all `cards` as baselines, even equal ones: a learned policy uses what they agree on."""
        is_adding = self._config.getoption(ADD_OPTION)
        for card in cards:
            self._check_key_change(card, UpdateMode.ADD if is_adding else UpdateMode.REPLACE_UNMATCHED)
        if is_adding:
            stored_seals = {baseline.seal for baseline in self._stored.values() if baseline}
            self._pending_update = BaselineUpdate([card for card in cards if card.seal not in stored_seals])
        else:
            self._pending_update = BaselineUpdate(list(cards), list(self._stored))
        self._accepted_cards = self._pending_update.new_cards

    def save_baselines(self) -> list[WrittenFile]:
        """Apply the planned update, and return the written files."""
        update, available_paths = self._pending_update, generate_available_paths(self._directory, self._file_stem)
        written_paths = save_baselines(update.new_cards, update.stale_paths, available_paths)
        baselines = [limit_content(card, self._report_content) for card in self._stored.values() if card]
        return [
            (self._format_path(path), render_accepted_changes(baselines, card, self._policy, self._hasher))
            for path, card in zip(written_paths, self._accepted_cards, strict=True)
        ]

    def build_failure_page(self) -> tuple[RunCard, str]:
        """Return the run's card, and the HTML page of its diff or, if it has no baseline or passes, of the run alone.

        Raises `InputError` if the test recorded no run.
        """
        from otel_agent_diff.report.html import render_html, render_run_html  # Python 3.13 has no lazy imports.

        card = self._build_report_card()
        if baselines := {path: baseline for path, baseline in self._stored.items() if baseline}:
            diff, path = self._compare_for_report(self.card(), baselines)
            if diff.verdict != "pass":
                return card, render_html(diff, ReportOptions((path.name, _RUN_NAME)))
        return card, render_run_html(card, self._case_name)

    def _build_report_card(self) -> RunCard:
        if not self._capture:
            raise InputError("the test's body did not start.", "see the test's own failure")
        return self._capture.build_card(self._case_name, self._report_content, self._hasher)

    def _compare_for_report(self, card: RunCard, baselines: dict[Path, RunCard]) -> tuple[Diff, Path]:
        """Return the diff of `card` with the nearest of `baselines`, at the report's content level, and that path."""
        diff = compare_with_nearest_baseline(baselines.values(), card, self._policy, self._hasher)
        if diff.verdict != "pass" and {diff.baseline.content, card.content} != {self._report_content}:
            limited = [limit_content(baseline, self._report_content) for baseline in baselines.values()]
            report_diff = compare_with_nearest_baseline(limited, self._build_report_card(), self._policy, self._hasher)
            # A tolerance needs values, so the content level can change the verdict, which the report must not.
            diff = report_diff if report_diff.verdict == diff.verdict else diff
        diff.notes += self._policy_notes
        diff.policy_path = self._policy_path
        return diff, next(path for path, baseline in baselines.items() if baseline.run_id == diff.baseline.run_id)

    def _plan_update(self, card: RunCard, stored: Mapping[Path, RunCard | None], mode: UpdateMode) -> None:
        update = plan_baseline_update([card], stored, mode, self._policy, self._hasher)
        if update.new_cards:
            self._validate_new_baseline(card)
            self._check_key_change(card, mode)
            self._accepted_cards = [self._build_report_card()]
        self._pending_update = update

    def _validate_new_baseline(self, card: RunCard) -> None:
        validate_baseline(_RUN_NAME, card, self._policy, self._hasher)
        if not self._settings.is_failure_expected:
            reject_failed_run(_RUN_NAME, card, f"add @pytest.mark.{PLUGIN_NAME}({EXPECT_FAILURE_ARGUMENT}=True)")

    def _check_key_change(self, card: RunCard, mode: UpdateMode) -> None:
        """Raise `InputError` if `card` would drop the baselines' key implicitly, or add a route with another key."""
        key_ids = {baseline.key_id for baseline in self._stored.values() if baseline}
        if key_ids and card.key_id not in key_ids and (mode is UpdateMode.ADD or get_configured_hasher() is None):
            raise InputError(
                f"the baseline {self._format_path(next(iter(self._stored)))} has a digest key that is not available.",
                f"set {KEY_VARIABLE} to that key; or delete the baseline, and write it again with {UPDATE_OPTION}",
            )

    def _compare_with_baselines(self, card: RunCard, baselines: dict[Path, RunCard], use_color: bool) -> str | None:
        """Return the report of `card` against the nearest of `baselines`, or None if it passes."""
        diff, path = self._compare_for_report(card, baselines)
        if diff.verdict == "pass":
            return None
        buffer = TextBuffer()
        write_diff_report(buffer, diff, ReportOptions((path.name, _RUN_NAME), show_all=self._config.option.verbose > 1))
        buffer.add_blank_line()
        alternatives = f", the nearest of {len(baselines)} routes" if len(baselines) > 1 else ""
        buffer.add_paragraph("Baseline", self._format_path(path) + alternatives)
        buffer.add_paragraph(
            "In pytest", "-vv stands for --all; the marker agent_diff sets the content level and the policy"
        )
        if self._report_content != "none" and diff.baseline.content == "none":
            buffer.add_paragraph(
                "Old values", 'the baseline has only digests; write it with content="tools" for values'
            )
        if diff.verdict == "fail":
            buffer.add_paragraph("To accept", f"{UPDATE_OPTION} replaces the baselines; {ADD_OPTION} adds this route")
        relation = "differs from" if diff.verdict == "fail" else "cannot be compared in full with"
        heading = f"the agent's run {relation} its baseline: {format_reasons(diff)}"
        return format_failure(heading, buffer, use_color)

    def _format_path(self, path: Path) -> str:
        return format_path(self._config, path)


def read_card(path: Path, remedy: str) -> RunCard:
    """Return the card at `path`, or raise `InputError` with the hint `remedy`."""
    try:
        records = [record for _, record in FileSource(str(path), skip_progress).read_records()]
    except InputError as error:
        raise InputError(error.problem, remedy) from None
    if not records or not isinstance(records[0], RunCard):
        raise InputError(f"{path} is not a run card.", remedy)
    return records[0]


def _read_baseline(path: Path) -> RunCard:
    return read_card(path, f"restore it from version control, or replace it with pytest {UPDATE_OPTION}")


def _try_read_baseline(path: Path) -> RunCard | None:
    """Return the card at `path`, or None if the file is not a valid card."""
    try:
        return _read_baseline(path)
    except InputError:
        return None
