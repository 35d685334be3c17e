"""Run a command against a session: with its real providers to record or fork, and without them to replay."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from otel_agent_diff.environment import get_provider_setting
from otel_agent_diff.errors import InputError
from otel_agent_diff.protocols.model import ProtocolName
from otel_agent_diff.recordings.files import write_recording
from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.replay.command import CommandExit
from otel_agent_diff.replay.providers import BASE_URL_VARIABLES, build_placeholder_keys
from otel_agent_diff.replay.recording_checks import find_failure_overwrite, save_failed_command
from otel_agent_diff.replay.session import Session
from otel_agent_diff.replay.transports.egress_guard import run_egress_guard
from otel_agent_diff.replay.transports.proxy import run_proxy

type CommandLauncher = Callable[[Mapping[str, str]], CommandExit]  # Takes the environment overrides.

_DOTENV_PATHS = (Path(".env"), Path(".env.local"))


class SessionRun(msgspec.Struct, frozen=True):
    command_exit: CommandExit
    problems: list[str]  # Why requests were refused or could not be forwarded.


def run_live(session: Session, launch_command: CommandLauncher) -> SessionRun:
    _check_dotenv_files()
    with run_proxy(session) as proxy:
        return SessionRun(launch_command(proxy.build_environment()), proxy.problems)


def run_offline(
    session: Session,
    launch_command: CommandLauncher,
    protocols: Collection[ProtocolName | None] | None,
    *,
    live_tools: bool,
) -> SessionRun:
    """Run the command with placeholder keys for `protocols`, and with no route to a model provider."""
    with run_proxy(session) as proxy, run_egress_guard(session, proxy.origin, live_tools=live_tools) as guard:
        command_exit = launch_command(
            proxy.build_environment() | build_placeholder_keys(protocols) | guard.build_environment()
        )
    if addresses := ", ".join(guard.refused_addresses):
        proxy.problems.append(f"connections to {addresses} were refused; --live-tools lets tools reach other hosts")
    return SessionRun(command_exit, proxy.problems)


def save_or_discard_recording(recording: Recording, command_exit: CommandExit, path: str) -> InputError | None:
    """Write `recording` to `path` if it is the complete record of a run. Otherwise return why it was not written.

    A failed run that would replace a successful one is saved beside `path`.
    """
    outcome = f"{path} was not {'replaced' if Path(path).exists() else 'written'}"
    if command_exit.is_interrupted:
        return InputError(f"{outcome}, because the command was interrupted.", "let the command run to its end")
    if not recording.events:
        return InputError(
            f"{outcome}, because the command made no request through the proxy.",
            "its client must take the base URL from a variable such as OPENAI_BASE_URL. A URL in the code, Mistral's"
            " client, @ai-sdk/google and Amazon Bedrock's signed requests are not recorded:"
            " see docs/reference/replay.md",
        )
    if not (discard_reason := find_failure_overwrite(recording, path) or save_failed_command(recording, path)):
        write_recording(recording, path)
    return discard_reason


def _check_dotenv_files() -> None:
    """Refuse a base URL that only a dotenv file sets: its API key would be sent to the provider's default URL."""
    for path in _DOTENV_PATHS:
        with suppress(OSError):
            text = path.read_text(errors="replace") if path.is_file() else ""
            for variable in BASE_URL_VARIABLES:
                is_assigned = re.search(rf"""(?m)^[ \t]*(?:export +)?{variable.name} *= *["']?\w""", text)
                if is_assigned and not get_provider_setting(variable.name):
                    raise InputError(
                        f"{path} sets {variable.name}, but the proxy reads its upstream from the environment.",
                        f"export {variable.name} with the URL that the command should reach",
                    )
