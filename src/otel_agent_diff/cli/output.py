"""Write command output to a terminal, pager, file, pipe or browser."""

import io
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TextIO

from otel_agent_diff.cli import EXIT_ERROR
from otel_agent_diff.environment import is_color_disabled, is_git_pager_in_use
from otel_agent_diff.errors import InputError
from otel_agent_diff.report.terminal.buffer import DEFAULT_WIDTH, TextBuffer
from otel_agent_diff.report.text import escape_control_characters

_MIN_WIDTH = 40
_PROGRESS_DELAY_SECONDS = 0.5
_ASCII_REPLACEMENTS = {"→": "->", "…": "...", "·": "|", "×": "x", "├": "|", "│": "|", "└": "`", "─": "-"}


def write_text(text: str, stream: TextIO) -> None:
    """Write `text` to `stream` and flush it. Only an error on stdout other than a closed pipe raises `InputError`."""
    try:
        stream.write(_replace_unencodable(text, stream.encoding))
        stream.flush()
    except OSError as error:
        # Otherwise the flush at interpreter shutdown fails too, prints an error and changes the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise InputError(
                f"cannot write to stdout: {error.strerror}.", "redirect stdout to another destination"
            ) from None


def report_error(problem: str, hint: str) -> int:
    """Print `problem` and `hint` to stderr, and return the exit status for an error."""
    problem = re.sub(r"://[^/\s]*@", "://", problem)  # A misplaced or mistyped URL may have a password.
    write_text(f"error: {escape_control_characters(problem)}\nhint: {escape_control_characters(hint)}\n", sys.stderr)
    return EXIT_ERROR


def print_warning(message: str, hint: str | None = None) -> None:
    write_text(f"warning: {escape_control_characters(message)}\n" + (f"hint: {hint}\n" if hint else ""), sys.stderr)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        write_text(f"note: {escape_control_characters(note)}\n", sys.stderr)


class Output:
    """The format and the destination of a command's report. `color` is auto, always or never."""

    def __init__(
        self, report_format: str = "text", *, open_browser: bool = False, color: str = "auto", no_pager: bool = False
    ) -> None:
        self.report_format = report_format
        self._open_browser, self._color, self._no_pager = open_browser, color, no_pager

    def print_report(self, write_report: Callable[[TextBuffer], None], render_document: Callable[[str], str]) -> None:
        """Print the text that `write_report` writes, or what `render_document` returns for any other format."""
        if self.report_format == "text":
            is_terminal = sys.stdout.isatty()
            buffer = TextBuffer(max(shutil.get_terminal_size().columns, _MIN_WIDTH) if is_terminal else DEFAULT_WIDTH)
            write_report(buffer)
            self._print_buffer(buffer, is_terminal)
        elif self._open_browser:
            _open_in_browser(render_document(self.report_format))
        else:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8")  # Consumers of these formats expect UTF-8 in any locale.
            write_text(render_document(self.report_format), sys.stdout)

    def _print_buffer(self, buffer: TextBuffer, is_terminal: bool) -> None:
        """Print `buffer`, through the pager if it is taller than the terminal."""
        supports_color = (is_terminal or is_git_pager_in_use()) and not is_color_disabled()
        use_color = supports_color if self._color == "auto" else self._color == "always"
        text = buffer.render_colored() if use_color else buffer.render_plain()
        if not self._no_pager and is_terminal and text.count("\n") >= shutil.get_terminal_size().lines:
            import click  # A diff without options needs it for nothing else.

            click.echo_via_pager(_replace_unencodable(text, sys.stdout.encoding).removesuffix("\n"), color=use_color)
        else:
            write_text(text, sys.stdout)


def _open_in_browser(html: str) -> None:
    """Write `html` to a temporary file that only the current user can read, and open it in the browser."""
    # These are slow to import, and imports are not lazy before Python 3.15.
    import tempfile
    import webbrowser
    from pathlib import Path

    try:
        # The file is not deleted, because the browser may read it after this process exits.
        with tempfile.NamedTemporaryFile("w", prefix="otel-agent-diff-", suffix=".html", delete=False) as file:
            file.write(html)
    except OSError as error:
        raise InputError(
            f"cannot write the HTML report to a temporary file: {error.strerror}.", "set TMPDIR to a writable directory"
        ) from None
    is_opened = webbrowser.open(Path(file.name).as_uri())
    write_text(f"{'opened' if is_opened else 'no browser was found; the page is'} {file.name}\n", sys.stderr)


def track_progress[Item](items: Sequence[Item], label: str) -> Iterator[Item]:
    """Yield `items`. If stderr is a terminal, show a progress bar titled `label` after `_PROGRESS_DELAY_SECONDS`."""
    if not sys.stderr.isatty():
        yield from items
        return
    deadline = time.monotonic() + _PROGRESS_DELAY_SECONDS
    for index, item in enumerate(items):
        if time.monotonic() > deadline:
            # Rich is slow to import, and Python 3.13 ignores `__lazy_modules__`.
            from rich.console import Console
            from rich.progress import Progress

            with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
                yield from progress.track(items[index:], total=len(items), completed=index, description=label)
            return
        yield item


def _replace_unencodable(text: str, encoding: str) -> str:
    if not encoding.lower().startswith("utf"):
        text = text.translate(str.maketrans(_ASCII_REPLACEMENTS))
    return text.encode(encoding, "backslashreplace").decode(encoding)
