import subprocess
import sys
from pathlib import Path

from otel_agent_diff import diff

EXAMPLE = Path(__file__).parents[2] / "examples" / "coding_agent.py"


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=60)


def test_coding_example_reports_unchanged_file_but_not_rerun(tmp_path):
    for version, name in [("before", "baseline"), ("before", "rerun"), ("after", "regression")]:
        result = run_python(EXAMPLE, version, tmp_path / name)
        assert result.stdout == "I patched calc.py.\n"
        assert result.stderr == ""
    assert diff(tmp_path / "baseline", tmp_path / "rerun").verdict == "pass"
    report = run_python("-m", "otel_agent_diff", tmp_path / "baseline", tmp_path / "regression")
    assert report.returncode == 1
    text = " ".join(report.stdout.split())
    assert "the run reported success, but did not change calc.py" in text
    assert "patch_file succeeded, but no file changed" in text
