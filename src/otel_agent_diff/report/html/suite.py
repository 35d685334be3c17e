"""Build the HTML view of a `Suite`: a table row for each case, and a diff view for as many runs as fit."""

from collections import Counter, defaultdict
from itertools import zip_longest

from markupsafe import Markup, escape

from otel_agent_diff.compare.model import Delta
from otel_agent_diff.report.html.document import ByteBudget, get_macro
from otel_agent_diff.report.html.step_table import DiffView
from otel_agent_diff.report.suite_labels import RunOptionFormatter, list_suite_edited_settings
from otel_agent_diff.report.text import escape_control_characters
from otel_agent_diff.suite.evaluation import sum_deltas
from otel_agent_diff.suite.model import CaseResult, Suite

_RUN_LINK_BYTES = 130
_MAX_ADJACENT_RUNS = 10  # On each side of the current run, in the navigation of its view.
_MIN_STEP_TABLE_BYTES = 30_000
_DIFF_VIEW_OVERHEAD_BYTES = 25_000  # For the parts other than the step table, such as the summary and the timeline.


class SuiteView:
    """The template context for one `Suite`."""

    def __init__(self, suite: Suite, input_names: tuple[str, str], max_row_bytes: int) -> None:
        self.suite, self.input_names = suite, input_names
        self.verdict_counts = Counter(case.verdict for case in suite.cases)
        self.case_numbers = {case: number for number, case in enumerate(suite.cases, 1)}
        self.group_indexes = {case: index for index, group in enumerate(suite.problems) for case in group.cases}
        self.edited_settings = list_suite_edited_settings(suite)
        self.run_options = RunOptionFormatter(suite)
        case_deltas = [diff.deltas for case in suite.cases for diff in case.diffs]
        self.metrics = [
            metric
            for metric in ("steps", "tokens", "time")
            if any(getattr(deltas, metric).change is not None for deltas in case_deltas)
        ]
        self.signals_by_case: dict[str, list[str]] = defaultdict(list)
        for signal in suite.signals:
            for case_name in signal.cases:
                self.signals_by_case[case_name].append(signal.name)
        passing = [case for case in suite.cases if case.verdict == "pass"]
        passing.sort(key=lambda case: case.name not in self.signals_by_case)
        # Round-robin over the groups, so that every cause gets a diff view before any cause gets a second.
        grouped = [case for tier in zip_longest(*(group.cases for group in suite.problems)) for case in tier if case]
        self.rendered_cells: dict[CaseResult, Markup] = {}
        self.rendered_runs: dict[CaseResult, dict[int, Markup]] = {}  # By index in `CaseResult.diffs`.
        self.has_repeats = any(len(case.diffs) > 1 for case in suite.cases)
        table_budget = ByteBudget(max_row_bytes // 2)
        self._render_cells([*grouped, *passing], table_budget)
        self._render_diffs(ByteBudget(max_row_bytes // 2 + table_budget.remaining_bytes))
        self.listed_cases = [case for case in (*self.group_indexes, *passing) if case in self.rendered_cells]
        self.omitted_diff_count = sum(len(case.diffs) - len(self.rendered_runs.get(case, ())) for case in suite.cases)

    def get_anchor(self, case: CaseResult, run_index: int | None = None) -> str:
        """Return the element id of the view of a run of `case`, by default the run that shows its verdict."""
        return f"{self._get_anchor_prefix(case, _get_shown_index(case) if run_index is None else run_index)}top"

    def list_adjacent_runs(self, case: CaseResult, run_index: int) -> range:
        return range(max(run_index - _MAX_ADJACENT_RUNS, 0), min(run_index + _MAX_ADJACENT_RUNS + 1, len(case.diffs)))

    def compute_mean_delta(self, case: CaseResult, metric: str) -> Delta:
        return sum_deltas([case], metric)

    def _get_anchor_prefix(self, case: CaseResult, run_index: int) -> str:
        run_prefix = "" if run_index == _get_shown_index(case) else f"run-{run_index + 1}-"
        return f"case-{self.case_numbers[case]}-{run_prefix}"

    def _render_cells(self, cases: list[CaseResult], budget: ByteBudget) -> None:
        render_cells = get_macro("case_row.html", "case_cells")
        for case in cases:
            html = render_cells(self, case)
            # The name cell is rendered later, when it is known whether it is a link. It may hold the name twice.
            if not budget.try_reserve(
                html + 2 * escape(escape_control_characters(case.name[:200])), overhead_bytes=150
            ):
                break
            self.rendered_cells[case] = html

    def _render_diffs(self, budget: ByteBudget) -> None:
        render_view = get_macro("diff_view.html", "diff_view")
        # Every case gets the view of its verdict before any gets a second. Then failing runs precede passing ones.
        runs = [(case, _get_shown_index(case)) for case in self.rendered_cells if case.diffs]
        repeats = [(case, index) for case, shown in runs for index in range(len(case.diffs)) if index != shown]
        runs += sorted(repeats, key=lambda run: run[0].diffs[run[1]].verdict == "pass")
        for rendered_count, (case, index) in enumerate(runs):
            bytes_per_run = budget.remaining_bytes // (len(runs) - rendered_count)
            max_row_bytes = max(bytes_per_run - _DIFF_VIEW_OVERHEAD_BYTES, _MIN_STEP_TABLE_BYTES)
            view = DiffView(case.diffs[index], self.input_names, max_row_bytes, self._get_anchor_prefix(case, index))
            navigation_bytes = _RUN_LINK_BYTES * (len(self.list_adjacent_runs(case, index)) + 1)
            if not budget.try_reserve(html := render_view(view, case), navigation_bytes):
                break
            self.rendered_runs.setdefault(case, {})[index] = html


def _get_shown_index(case: CaseResult) -> int:
    return next((index for index, diff in enumerate(case.diffs) if diff is case.shown), 0)
