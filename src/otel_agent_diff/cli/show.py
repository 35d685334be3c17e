"""`otel-agent-diff show INPUT`"""

import click

from otel_agent_diff.card.model import ContentLevel
from otel_agent_diff.cli import options
from otel_agent_diff.cli.inputs import load_inputs
from otel_agent_diff.cli.output import Output
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.file import resolve_policy
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.run import write_run_tree
from otel_agent_diff.report.terminal.stable import write_stable_run
from otel_agent_diff.sources.key_selection import select_comparison_hasher, select_report_hasher
from otel_agent_diff.sources.loader import ReadOptions, get_source_name
from otel_agent_diff.sources.selection import select_run
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import resolve_hasher


@click.command()
@click.argument("source", metavar="INPUT")
@options.add_output_options(("text", "html"))
@click.option("--run", metavar="ID", help="Select a run by run id prefix or case name.")
@options.report_content_option
@click.option("--stable", is_flag=True, help="Print plain lines that do not change between reruns, for git diff.")
@options.policy_option
@options.add_read_options
def command(
    source: str,
    output: Output,
    run: str | None,
    content: ContentLevel,
    stable: bool,
    policy: str | None,
    read_options: ReadOptions,
) -> int:
    """Print one run as a tree. INPUT is a trace file, a card, a directory of those, a trace's URL, or - for stdin."""
    if stable and output.report_format == "html":
        raise InputError(
            "--stable requires --format text, but the format is html.", "omit --stable, or --format html and --open"
        )
    source_name = get_source_name(source)
    loaded = load_inputs([source], content, lambda: _select_hasher(content, stable, policy), read_options)
    card = select_run(loaded.cards, run, source_name)

    def write_run(buffer: TextBuffer) -> None:
        if stable:
            write_stable_run(buffer, card, PolicyRules(resolve_policy(policy)[0], select_comparison_hasher([card])))
        else:
            write_run_tree(buffer, card)

    def render_page(_report_format: str) -> str:
        from otel_agent_diff.report.html import render_run_html  # Jinja is slow to import.

        return render_run_html(card, source_name)

    output.print_report(write_run, render_page)
    return 0


def _select_hasher(content: ContentLevel, is_stable: bool, policy_path: str | None) -> Hasher:
    is_keyed = content != "all" and resolve_policy(policy_path)[0].keyed
    # Stable lines must be equal in the next process, so they cannot use a temporary key.
    return resolve_hasher(keyed=is_keyed) if is_stable else select_report_hasher(content, keyed=is_keyed)
