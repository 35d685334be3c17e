"""Parse the arguments with Click, and invoke the command that they select.

Each command is a module whose `command` returns the exit status. Only the selected command's module is imported.
"""

import gc
import sys
from contextlib import redirect_stdout
from importlib import import_module
from io import StringIO
from typing import cast

import click

from otel_agent_diff.cli import COMMANDS, EXIT_ERROR, PROGRAM_NAME
from otel_agent_diff.cli.output import report_error, write_text

_DEFAULT_COMMAND = "diff"  # Not in COMMANDS: it has no name on the command line.


def invoke_command(arguments: list[str]) -> int:
    """Run the command that `arguments` select, and return its exit status. Empty `arguments` are a usage error."""
    # `Command.main` is not used, because it exits 1 on a closed pipe or Ctrl-C, and 1 means that the runs differ.
    if arguments and arguments[0] in COMMANDS:
        name, *command_arguments = arguments
        command_path = f"{PROGRAM_NAME} {name}"
    else:
        name, command_arguments = _DEFAULT_COMMAND, list(arguments or ["--help"])
        command_path = PROGRAM_NAME
    command = import_command(name)
    gc.freeze()  # Explicit collections then skip the imported modules.
    try:
        with _parse_arguments(command, command_path, command_arguments) as context:
            return int(command.invoke(context))
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code if arguments else EXIT_ERROR
    except click.ClickException as error:
        return report_error(error.format_message(), f"see `{command_path} --help`")


def import_command(name: str) -> click.Command:
    return cast("click.Command", import_module(f"{__package__}.{name}").command)


def _parse_arguments(command: click.Command, command_path: str, arguments: list[str]) -> click.Context:
    # Click prints the help and the version while parsing. Buffer them, so that `write_text` handles a closed pipe.
    parser_output = StringIO()
    try:
        with redirect_stdout(parser_output):
            return command.make_context(command_path, arguments, help_option_names=["-h", "--help"])
    finally:
        if parser_output.getvalue():
            write_text(parser_output.getvalue(), sys.stdout)
