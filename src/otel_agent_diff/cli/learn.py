"""`otel-agent-diff learn INPUT...`"""

import sys

import click

from otel_agent_diff.cli.inputs import load_inputs
from otel_agent_diff.cli.options import add_read_options, inputs_argument
from otel_agent_diff.cli.output import write_text
from otel_agent_diff.report.policy import render_inferred_policy
from otel_agent_diff.sources.key_selection import select_comparison_hasher, select_report_hasher
from otel_agent_diff.sources.loader import ReadOptions
from otel_agent_diff.suite.policy_inference import infer_policy


@click.command(short_help="Infer a policy from known-good runs.")
@inputs_argument
@add_read_options
def command(inputs: tuple[str, ...], read_options: ReadOptions) -> int:
    """Print the policy with the fewest false alarms on known-good runs, and the false alarm rate to expect.

    Pass correct runs, several per case, as traces or cards. Runs that failed or have a failing score are skipped.
    Review the output, then save it as otel-agent-diff.toml.
    """
    # The output is committed, and names cases by digests, so they are keyed whatever the current policy says.
    # A range of numbers or times needs the arguments' values, which the output never shows.
    cards = load_inputs(inputs, "tools", lambda: select_report_hasher("none", keyed=True), read_options, None).cards
    hasher = select_comparison_hasher(cards)
    write_text(render_inferred_policy(infer_policy(cards, hasher, read_options.track_progress)), sys.stdout)
    return 0
