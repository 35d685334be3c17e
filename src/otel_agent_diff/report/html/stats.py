"""Render `Stats` as one HTML document. The templates limit every list and name, which bounds its size."""

from otel_agent_diff.population.model import Stats
from otel_agent_diff.report.html import stats_charts
from otel_agent_diff.report.html.document import render_document
from otel_agent_diff.report.stats import labels


def render_stats_html(stats: Stats) -> str:
    return render_document("stats.html", stats=stats, stats_labels=labels, charts=stats_charts)
