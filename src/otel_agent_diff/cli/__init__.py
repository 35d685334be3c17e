"""Configure the interpreter for the command line, run a command, and exit.

Start-up is most of a small diff, so this module imports the others only after the interpreter is configured.
"""

import gc
import os
import sys
from typing import NoReturn

PROGRAM_NAME = "otel-agent-diff"
COMMANDS = ("accept", "card", "check", "fetch", "key", "learn", "mcp", "record", "replay", "serve", "show", "stats")

EXIT_STATUS_BY_VERDICT = {"pass": 0, "fail": 1, "incomplete": 3}
EXIT_ERROR = 2
EXIT_INTERRUPTED = 130

# Any other library may rely on the side effects of its imports.
_LAZY_IMPORTERS = sys.stdlib_module_names | {"click", "msgspec", "otel_agent_diff", "typing_extensions"}


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status."""
    gc.disable()  # Commands create almost no reference cycles. The long-running ones enable it again.
    if sys.version_info >= (3, 15):
        sys.set_lazy_imports_filter(lambda importer, *_: str(importer).partition(".")[0] in _LAZY_IMPORTERS)
        sys.set_lazy_imports("all")
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The descriptor is closed, as by `2>&-`.
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    from otel_agent_diff.cli.dispatch import run_and_report_errors

    exit_status = run_and_report_errors(sys.argv[1:])
    gc.freeze()  # Skips the garbage collection at interpreter shutdown.
    sys.exit(exit_status)
