"""`otel-agent-diff key`"""

import os
import sys

import click

from otel_agent_diff.cli.output import write_text
from otel_agent_diff.environment import KEY_VARIABLE
from otel_agent_diff.errors import InputError
from otel_agent_diff.values.keys import UNKEYED_VALUE, get_configured_key, load_or_create_user_key


@click.command(short_help="Print the digest key, for a CI secret.")
def command() -> int:
    """Print the secret key of the digests in cards: OTEL_AGENT_DIFF_KEY, or else your stored key.

    The stored key is created if it does not exist. Set OTEL_AGENT_DIFF_KEY to it wherever your cards are compared,
    for example with `otel-agent-diff key | gh secret set OTEL_AGENT_DIFF_KEY`.
    """
    key = get_configured_key()
    if key == b"":
        raise InputError(
            f"{KEY_VARIABLE} is `{UNKEYED_VALUE}`, so cards have no key.", "unset it to use the stored key"
        )
    write_text(os.fsdecode(key or load_or_create_user_key()) + "\n", sys.stdout)
    return 0
