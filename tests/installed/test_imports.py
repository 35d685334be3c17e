"""The processor runs in the user's process, so importing it must be cheap on Python 3.13, which has no lazy imports."""

import subprocess
import sys

import pytest

SERVER_AND_REPORT_MODULES = (
    *("otel_agent_diff.service", "otel_agent_diff.listeners", "otel_agent_diff.report", "otel_agent_diff.cli"),
    *("grpc", "starlette", "uvicorn", "sqlite3", "jinja2", "rich", "click"),
)


@pytest.mark.parametrize("module", ["otel_agent_diff", "otel_agent_diff.sdk.processor"])
def test_processor_import_loads_no_server_or_report_module(module, tmp_path):
    program = f"""
import sys
from {module} import RunCardProcessor
from otel_agent_diff import FileCardExporter, run, watch_files
RunCardProcessor(FileCardExporter("cards")).shutdown()
print(*sys.modules)
"""
    loaded_modules = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    assert "otel_agent_diff.sdk.processor" in loaded_modules
    assert [name for name in SERVER_AND_REPORT_MODULES if name in loaded_modules] == []
