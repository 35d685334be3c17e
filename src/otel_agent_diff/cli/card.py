"""`otel-agent-diff card INPUT... --out DIR`"""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import click

from otel_agent_diff.card.model import ContentLevel, RunCard
from otel_agent_diff.cli.inputs import load_inputs
from otel_agent_diff.cli.options import (
    add_read_options,
    content_option,
    inputs_argument,
    keep_attribute_option,
    out_option,
    policy_option,
)
from otel_agent_diff.cli.output import print_warning, write_text
from otel_agent_diff.errors import InputError
from otel_agent_diff.export.files import FileCardExporter, ensure_writable_directory
from otel_agent_diff.policy.file import resolve_policy
from otel_agent_diff.report.text import escape_control_characters
from otel_agent_diff.sources.loader import ReadOptions
from otel_agent_diff.values.keys import resolve_hasher


@click.command(short_help="Save each run as a card.")
@inputs_argument
@out_option
@content_option
@policy_option
@keep_attribute_option
@add_read_options
def command(
    inputs: tuple[str, ...], out: str, content: ContentLevel, policy: str | None, read_options: ReadOptions
) -> int:
    """Save each run as a card, a small JSON file to commit as a baseline, and print its path.

    An INPUT is a trace file, a card, a directory of those, or - for stdin. Digests are keyed with
    OTEL_AGENT_DIFF_KEY, or else with your stored key, so that values cannot be guessed from them.
    """
    is_keyed = resolve_policy(policy)[0].keyed
    save_cards(
        load_inputs(inputs, content, lambda: resolve_hasher(keyed=is_keyed), read_options).cards, out, sys.stdout
    )
    return 0


def save_cards(cards: Iterable[RunCard], output_directory: str, path_stream: TextIO) -> None:
    """Write `cards` to `output_directory`, and print their paths to `path_stream` and any warnings to stderr."""
    exporter = FileCardExporter(output_directory)
    try:
        ensure_writable_directory(exporter.directory)
        for card in cards:
            path = escape_control_characters(str(Path(output_directory, exporter.export(card).name)))
            write_text(f"{path}\n", path_stream)
            for reason in card.unfinished:
                print_warning(f"the run in {path} is unfinished: {reason}")
    except OSError as error:
        raise InputError(
            f"cannot write a card to {output_directory}: {error.strerror}.", "set --out to a writable directory"
        ) from None
