"""`otel-agent-diff mcp`"""

import gc
import os

import click


@click.command(short_help="Record or replay an MCP stdio server.", context_settings={"allow_interspersed_args": False})
@click.option(
    "--name", default="mcp", metavar="NAME", help="The server's name in the recording, if an agent uses several."
)
@click.argument("server_command", nargs=-1, required=True, type=click.UNPROCESSED)
def command(name: str, server_command: tuple[str, ...]) -> int:
    """Run the MCP stdio server SERVER_COMMAND so that its tools are recorded and replayed.

    Put `otel-agent-diff mcp --` before the server's command in the MCP client's configuration. A replay does not start
    the server. Outside a recording or a replay, messages pass through unchanged.
    """
    from otel_agent_diff.replay.tools.mcp import McpWrapper  # Not for `--help`, which imports every command.

    gc.enable()
    # Daemon threads use these files. If they held the locks of `sys.stdin` or `sys.stdout`, shutdown would abort.
    client_input, client_output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    return McpWrapper(name, list(server_command), client_output).run(client_input)
