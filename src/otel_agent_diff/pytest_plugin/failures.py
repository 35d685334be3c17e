"""Save the card and the HTML page of a failed test, for CI to upload.

Each test has its own file names, so xdist workers share no file.
"""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from otel_agent_diff.baselines.store import build_file_stem
from otel_agent_diff.errors import InputError
from otel_agent_diff.export.files import write_card
from otel_agent_diff.pytest_plugin.config import (
    FAILURE_SUFFIXES,
    SHOW_VALUES_OPTION,
    format_path,
    get_failure_directory,
)
from otel_agent_diff.pytest_plugin.fixture import AgentDiff, get_test_name
from otel_agent_diff.report.terminal.buffer import TextBuffer


class FailureFiles:
    """The card and the page of one test."""

    def __init__(self, item: pytest.Item) -> None:
        self._config, self._directory = item.config, get_failure_directory(item.config)
        test_file = Path(os.path.relpath(item.path, item.config.rootpath)).as_posix()
        stem = build_file_stem(f"{get_test_name(item)} {test_file}")
        self._card_path, self._page_path = (self._directory / (stem + suffix) for suffix in FAILURE_SUFFIXES)

    def remove_files(self) -> None:
        for path in (self._card_path, self._page_path):
            with suppress(OSError):
                path.unlink()

    def save_files(self, fixture: AgentDiff, report: pytest.TestReport) -> None:
        """Save the run of `fixture`, and name the files in the failed `report`. Without a run, do nothing."""
        buffer = TextBuffer()
        try:
            card, page = fixture.build_failure_page()
            with suppress(FileExistsError):  # An existing directory may hold files that git must not ignore.
                self._directory.mkdir(parents=True)
                (self._directory / ".gitignore").write_text("*\n")
            write_card(card, self._directory, self._card_path.name)
            self._page_path.write_text(page, "utf-8", errors="backslashreplace")
        except InputError:
            return
        except Exception as error:  # An exception in a report hook would abort the session.
            self.remove_files()
            buffer.add_line(f"cannot save the card and the page in {self._directory}: {error}", truncate=False)
        else:
            for label, path in (("Page", self._page_path), ("Card", self._card_path)):
                buffer.add_line(f"{label}    {format_path(self._config, path)}", truncate=False)
        if not self._config.getoption(SHOW_VALUES_OPTION):
            buffer.add_line(f"Values  rerun with {SHOW_VALUES_OPTION} to see this run's values here and in the page")
        section = "otel-agent-diff", buffer.render_plain().rstrip()
        # Unlike those of the report, a section of the traceback is also in JUnit XML and survives --show-capture=no.
        if add_section := getattr(report.longrepr, "addsection", None):
            add_section(*section)
        else:
            report.sections.append(section)
