"""Build the Collector of `manifest.yaml` with the official builder, unless the user's cache holds it already."""

import os
import shutil
import subprocess
import sys
import tempfile
from hashlib import sha256
from pathlib import Path

BUILDER = "go.opentelemetry.io/collector/cmd/builder@v0.165.0"
MANIFEST = Path(__file__).absolute().with_name("manifest.yaml")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "otel-agent-diff"
BINARY = CACHE / f"otelcol-{sha256(MANIFEST.read_bytes()).hexdigest()[:16]}"


def build_collector():
    if not shutil.which("go"):
        sys.exit("Building the Collector requires `go`, which is not on PATH.")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as build_directory:
        environment = {**os.environ, "CGO_ENABLED": "0"}
        subprocess.run(["go", "run", BUILDER, "--config", MANIFEST], cwd=build_directory, env=environment, check=True)
        Path(build_directory, "otelcol").replace(BINARY)


if __name__ == "__main__":
    if not BINARY.exists():
        build_collector()
    print(BINARY)
