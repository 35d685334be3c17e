"""Run the command line in the test's process, which is fast enough for thousands of invocations."""

import io
from contextlib import redirect_stderr, redirect_stdout

from otel_agent_diff.cli.dispatch import run_cli
from otel_agent_diff.errors import InputError

REPORT_FORMATS = ("text", "json", "markdown", "junit", "html")


def invoke_cli(*arguments):
    """Return the exit status and the combined stdout and stderr. Any exception but `InputError` propagates."""
    stream = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            return run_cli(list(map(str, arguments))), stream.buffer.getvalue().decode()
    except InputError as error:
        return 2, f"{error.problem}\n{error.hint}"


def collect_all_outputs(baseline, candidate, output_directory, *content_options):
    """Run every command that reads files, and return (exit status, text) by label for each output and written file."""
    commands = {
        report_format: (baseline, candidate, "--all", "--format", report_format, *content_options)
        for report_format in REPORT_FORMATS
    } | {
        "show": ("show", candidate, *content_options),
        "show stable": ("show", candidate, "--stable", *content_options),
        "show html": ("show", candidate, "--format", "html", *content_options),
        "learn": ("learn", baseline, candidate),
        "card": ("card", candidate, "--out", output_directory / "cards", *content_options),
        "accept": ("accept", output_directory / "baselines", candidate, *content_options),
    }
    outputs = {label: invoke_cli(*arguments) for label, arguments in commands.items()}
    for path in (*output_directory.glob("cards/*"), *output_directory.glob("baselines/*")):
        outputs[f"file {path.parent.name}/{path.name}"] = 0, path.read_text("utf-8")
    return outputs
