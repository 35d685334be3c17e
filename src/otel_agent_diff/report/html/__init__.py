"""Render a `Diff`, a `Suite` or a `RunCard` as one self-contained HTML document of at most 5 MB."""

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.model import Diff
from otel_agent_diff.report.html.document import ByteBudget, render_document, render_within_limit
from otel_agent_diff.report.html.step_table import DiffView, StepTable
from otel_agent_diff.report.html.suite import SuiteView
from otel_agent_diff.report.html.timeline import build_timeline
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.suite.model import Suite


def render_html(result: Diff | Suite, options: ReportOptions) -> str:
    def render_page(max_row_bytes: int) -> str:
        if isinstance(result, Suite):
            return render_document("suite.html", view=SuiteView(result, options.input_names, max_row_bytes))
        return render_document("diff.html", view=DiffView(result, options.input_names, max_row_bytes))

    return render_within_limit(render_page)


def render_run_html(card: RunCard, name: str) -> str:
    """Render the run in `card`. `name` identifies the input that it was read from."""

    def render_page(max_row_bytes: int) -> str:
        table = StepTable.from_card(card)
        table.render_rows(ByteBudget(max_row_bytes))
        timeline = build_timeline([table.build_timeline_run("candidate")])
        return render_document("run.html", card=card, name=name, table=table, timeline=timeline)

    return render_within_limit(render_page)
