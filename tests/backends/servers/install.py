"""Install trace backends into the user's cache, unless it holds those versions already.

    PYTHONPATH=tests python3 -m backends.servers.install jaeger zipkin phoenix mlflow

Phoenix and MLflow each get a virtual environment of the interpreter that runs this module.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path

from collector.build import CACHE

SERVERS_CACHE = CACHE / "servers"
JAEGER_VERSION = "2.13.0"
JAEGER_PACKAGE = "github.com/jaegertracing/jaeger/cmd/jaeger"
JAEGER_MODULE_VERSION = "v1.76.0"  # The module path has no /v2 suffix, so Go knows that release by its v1 tag.
ZIPKIN_VERSION = "3.5.1"
MAVEN_COPY_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy"


@dataclass(frozen=True)
class Installation:
    directory: Path
    program_name: str
    install_into: Callable[[Path], None]

    @property
    def program(self):
        return self.directory / self.program_name


def run_command(*command, directory, **variables):
    if not shutil.which(command[0]):
        sys.exit(f"Installing this server requires `{command[0]}`, which is not on PATH.")
    subprocess.run(command, cwd=directory, env=os.environ | variables, check=True)


def build_jaeger(directory):
    # `go install` refuses a module that has replace directives. Go ignores those of a dependency.
    run_command("go", "mod", "init", "jaeger-server", directory=directory)
    run_command("go", "get", f"{JAEGER_PACKAGE}@{JAEGER_MODULE_VERSION}", directory=directory)
    run_command("go", "build", "-buildvcs=false", "-o", "jaeger", JAEGER_PACKAGE, directory=directory, CGO_ENABLED="0")


def download_zipkin(directory):
    artifact = f"-Dartifact=io.zipkin:zipkin-server:{ZIPKIN_VERSION}:jar:exec"
    output_directory = f"-DoutputDirectory={directory}"
    run_command("mvn", "--batch-mode", "--quiet", MAVEN_COPY_GOAL, artifact, output_directory, directory=directory)


def create_virtual_environment(requirements_path, directory):
    run_command(sys.executable, "-m", "venv", directory, directory=directory)
    pip_install = ("-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile")
    run_command(directory / "bin/python", *pip_install, "--requirement", requirements_path, directory=directory)


def describe_python_installation(name):
    requirements_path = Path(__file__).absolute().with_name(f"{name}.txt")
    directory = SERVERS_CACHE / f"{name}-{sha256(requirements_path.read_bytes()).hexdigest()[:16]}"
    return Installation(directory, "bin/python", partial(create_virtual_environment, requirements_path))


INSTALLATIONS = {
    "jaeger": Installation(SERVERS_CACHE / f"jaeger-{JAEGER_VERSION}", "jaeger", build_jaeger),
    "zipkin": Installation(
        SERVERS_CACHE / f"zipkin-{ZIPKIN_VERSION}", f"zipkin-server-{ZIPKIN_VERSION}-exec.jar", download_zipkin
    ),
    "phoenix": describe_python_installation("phoenix"),
    "mlflow": describe_python_installation("mlflow"),
}


def install_server(installation):
    """Install into a temporary directory and rename it, so that an interrupted installation is never used."""
    SERVERS_CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SERVERS_CACHE) as temporary_directory:
        directory = Path(temporary_directory, "server")
        directory.mkdir()
        installation.install_into(directory)
        # A virtual environment whose base interpreter was removed is still present.
        shutil.rmtree(installation.directory, ignore_errors=True)
        directory.replace(installation.directory)


if __name__ == "__main__":
    for server_name in sys.argv[1:]:
        if not INSTALLATIONS[server_name].program.exists():
            install_server(INSTALLATIONS[server_name])
        print(INSTALLATIONS[server_name].program)
