"""Select and run a command, and map every error to exit status 2."""

import sys

from otel_agent_diff.cli import COMMANDS, EXIT_INTERRUPTED, PROGRAM_NAME
from otel_agent_diff.cli.output import Output, report_error
from otel_agent_diff.environment import DEBUG_VARIABLE, is_debug_enabled
from otel_agent_diff.errors import InputError


def run_and_report_errors(arguments: list[str]) -> int:
    """Call `run_cli`, and convert any exception to a message and an exit status."""
    try:
        return run_cli(arguments)
    except InputError as error:
        return report_error(error.problem, error.hint)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except MemoryError as error:
        error.__traceback__ = None  # Its frames reference the objects that exhausted the memory.
        return report_error(
            "the input does not fit in the memory that this process may use.",
            "raise the memory limit, or export in batches, as JSON lines or framed protobuf",
        )
    except Exception as error:
        if is_debug_enabled():
            sys.excepthook(type(error), error, error.__traceback__)
        return report_error(
            f"{PROGRAM_NAME} crashed: {type(error).__name__}: {error}",
            f"this is a bug; please report it, with the traceback that {DEBUG_VARIABLE}=1 prints",
        )


def run_cli(arguments: list[str]) -> int:
    """Run the command that `arguments` select, and return its exit status."""
    if len(arguments) == 2 and arguments[0] not in COMMANDS and not any(text.startswith("-") for text in arguments):
        return _run_plain_diff(*arguments)
    from otel_agent_diff.cli.parsing import invoke_command

    return invoke_command(arguments)


def _run_plain_diff(baseline: str, candidate: str) -> int:
    """Run `otel-agent-diff A B`. There is nothing to parse, and Click would be a tenth of a small diff."""
    from otel_agent_diff.cli.diff_runner import run_diff
    from otel_agent_diff.cli.inputs import create_read_options

    return run_diff(baseline, candidate, output=Output(), read_options=create_read_options())
