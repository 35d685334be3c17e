"""Arguments and options that several commands share."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, get_args

import click

from otel_agent_diff.cli.inputs import create_read_options
from otel_agent_diff.cli.output import Output
from otel_agent_diff.dialects.kept_attributes import parse_attribute_names
from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.model import MissingDataKind
from otel_agent_diff.sources.loader import CONTENT_LEVELS

inputs_argument = click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
out_option = click.option(
    "--out", required=True, metavar="DIR", help="The output directory for cards. Created if it does not exist."
)
policy_option = click.option(
    "--policy", metavar="FILE", help="The policy file. Default: the project's otel-agent-diff.toml or pyproject.toml."
)
content_option = click.option(
    "--content",
    type=click.Choice(CONTENT_LEVELS),
    default="none",
    help="none (the default) stores only digests; tools adds arguments and results; all adds the model's text.",
)
report_content_option = click.option(
    "--content",
    type=click.Choice(CONTENT_LEVELS),
    default="all",
    help="all (the default) shows everything; tools omits the model's text; none also omits arguments and results.",
)
allow_missing_option = click.option(
    "--allow-missing",
    multiple=True,
    metavar="WHAT",
    help=f"Allow this data to be missing: {', '.join(get_args(MissingDataKind))}.",
)
keep_attribute_option = click.option(
    "--keep-attribute",
    "keep_attributes",
    multiple=True,
    metavar="NAME",
    callback=lambda _context, _option, names: parse_attribute_names(names, "--keep-attribute"),
    help="Also keep this span or resource attribute on cards, in clear, for `stats --split-by`. Repeatable.",
)
estimate_cost_option = click.option(
    "--estimate-cost", is_flag=True, help="Estimate the cost of model calls without one. Requires the `prices` extra."
)
brief_option = click.option("-q", "--brief", is_flag=True, help="Print only the verdict.")


def add_read_options(command: Callable[..., int]) -> Callable[..., int]:
    """Add `--group-by` and `--case-attribute` to `command`, which receives them as `read_options`."""

    @click.option("--group-by", metavar="ATTRIBUTE", help="Traces with the same value of this attribute form one run.")
    @click.option(
        "--case-attribute", metavar="ATTRIBUTE", help="The attribute that names a run's case. Default: test.case.name."
    )
    @wraps(command)
    def invoke_command(group_by: str | None, case_attribute: str | None, **parameters: Any) -> int:
        keep_attributes = parameters.pop("keep_attributes", ())  # From `keep_attribute_option`.
        read_options = create_read_options(group_by, case_attribute, keep_attributes)
        return command(read_options=read_options, **parameters)

    return invoke_command


def add_output_options(
    formats: Sequence[str] = ("text", "json", "markdown", "junit", "html"),
) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Return a decorator that adds `--format`, `--open`, `--color` and `--no-pager`, and passes them as `output`."""

    def decorate_command(command: Callable[..., int]) -> Callable[..., int]:
        @click.option("--format", "report_format", type=click.Choice(formats), help="Default: text.")
        @click.option(
            "--open", "open_browser", is_flag=True, help="Open the HTML report in the browser instead of printing it."
        )
        @click.option(
            "--color",
            type=click.Choice(["auto", "always", "never"]),
            default="auto",
            help="auto (the default) uses color on a terminal unless NO_COLOR is set.",
        )
        @click.option("--no-pager", is_flag=True, help="Do not page long output through PAGER.")
        @wraps(command)
        def invoke_command(
            report_format: str | None, open_browser: bool, color: str, no_pager: bool, **parameters: Any
        ) -> int:
            if open_browser and report_format not in (None, "html"):
                raise InputError(
                    f"--open requires --format html, but --format is {report_format}.", "omit --open or --format"
                )
            report_format = report_format or ("html" if open_browser else "text")
            output = Output(report_format, open_browser=open_browser, color=color, no_pager=no_pager)
            return command(output=output, **parameters)

        return invoke_command

    return decorate_command
