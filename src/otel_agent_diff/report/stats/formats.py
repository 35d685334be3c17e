"""Select the renderer of `Stats` for a format other than text."""

from otel_agent_diff.population.model import Stats
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.stats.labels import format_summary
from otel_agent_diff.report.stats.terminal import write_stats_report
from otel_agent_diff.report.terminal.buffer import TextBuffer


def render_stats_report(report_format: str, stats: Stats, options: ReportOptions) -> str:
    """Render `stats` as json, markdown, junit or html. Only the selected renderer is imported."""
    match report_format:
        case "json":
            from otel_agent_diff.report.json import format_json

            return format_json(stats)
        case "markdown":
            from otel_agent_diff.report.stats.markdown import render_stats_markdown

            return render_stats_markdown(stats, options)
        case "junit":
            from otel_agent_diff.report.junit import render_text_as_junit

            write_stats_report(buffer := TextBuffer(), stats, options)
            return render_text_as_junit(
                "stats", stats.verdict, ", ".join(stats.reasons) or format_summary(stats), buffer
            )
        case _:
            from otel_agent_diff.report.html.stats import render_stats_html

            return render_stats_html(stats)
