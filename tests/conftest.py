import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from collector.build import BINARY
from otelcol import CollectorProcess

# A developer's own settings must neither change a test nor receive its data.
for variable in [variable for variable in os.environ if variable.startswith("OTEL_")]:
    del os.environ[variable]

# This is set at import, so that collection, fixtures of any scope and subprocesses all use a temporary digest key.
# The key exists already, so no test's stderr depends on whether it is the first to write a card.
CONFIG_HOME = tempfile.TemporaryDirectory(prefix="otel-agent-diff-config-")
os.environ["XDG_CONFIG_HOME"] = CONFIG_HOME.name
KEY_PATH = Path(CONFIG_HOME.name, "otel-agent-diff", "key")
KEY_PATH.parent.mkdir()
KEY_PATH.write_text("the stored key of the test suite\n")

# CrewAI requires Python < 3.14 and older model clients, so `make test-py313` and `make test` each run one of these.
collect_ignore = ["frameworks"] if sys.version_info >= (3, 14) else ["replay/clients", "dialects/test_mcp_sdk.py"]
# Every xdist worker would start its own servers, so `make test-backends` runs these in one process.
collect_ignore.append("backends/servers")


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="report a skipped test or module as a failure")


def pytest_unconfigure():
    CONFIG_HOME.cleanup()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return apply_fail_on_skip((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return apply_fail_on_skip((yield), collector.config)


def apply_fail_on_skip(report, config):
    """Turn a skipped `report` into a failure if `--fail-on-skip` is set. An expected failure is not a skip."""
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("--fail-on-skip"):
        _path, _line_number, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"--fail-on-skip is set. {reason}"
    return report


@pytest.fixture
def otelcol(tmp_path_factory):
    """Return a function that starts a real Collector, which is stopped after the test."""
    if not BINARY.exists():
        pytest.skip("requires the Collector: `make collector` builds it, with Go")
    with ExitStack() as stack:

        def start_collector(*config, **variables):
            collector = CollectorProcess(tmp_path_factory.mktemp("otelcol"), *config, **variables)
            stack.callback(collector.stop)
            return collector

        yield start_collector
