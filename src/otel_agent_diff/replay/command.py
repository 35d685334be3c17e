"""Run a command in the foreground, and forward signals to it."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec

from otel_agent_diff.errors import InputError

_TERMINATING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_FORWARDED_SIGNALS = (*_TERMINATING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)
_TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_SIGNAL_STATUS_OFFSET = 128  # Shells report death by signal N as status 128 + N.
_SIGNAL_STATUSES = range(_SIGNAL_STATUS_OFFSET + 1, _SIGNAL_STATUS_OFFSET + signal.NSIG)


class Command(msgspec.Struct, frozen=True):
    arguments: Sequence[str]
    environment_overrides: Mapping[str, str] = {}
    is_stdout_redirected: bool = False  # To stderr, so that stdout holds only a report.


class CommandExit(msgspec.Struct, frozen=True):
    status: int
    is_canceled: bool  # This process was asked to terminate. The command may have handled that, and exited 0.

    @property
    def is_interrupted(self) -> bool:
        return self.is_canceled or self.status in _SIGNAL_STATUSES


async def run_command(command: Command, environment: Mapping[str, str]) -> CommandExit:
    """Run `command` in `environment` with its overrides. Raises `InputError` if it cannot be started."""
    spawn_task = asyncio.create_task(
        asyncio.create_subprocess_exec(
            *command.arguments,
            env={**environment, **command.environment_overrides},
            stdout=sys.stderr if command.is_stdout_redirected else None,
        )
    )
    received_signals: set[int] = set()

    def handle_signal(signal_number: int) -> None:
        received_signals.add(signal_number)
        spawn_task.add_done_callback(partial(_forward_signal, signal_number))

    for signal_number in _FORWARDED_SIGNALS:
        # The child must inherit an ignored signal, as under nohup.
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(signal_number, handle_signal, signal_number)
    try:
        return_code = await (await spawn_task).wait()
    except OSError as error:
        raise InputError(
            f"{command.arguments[0]} cannot be run: {error.strerror}.", "put the command after --"
        ) from None
    return CommandExit(
        return_code if return_code >= 0 else _SIGNAL_STATUS_OFFSET - return_code,
        not received_signals.isdisjoint(_TERMINATING_SIGNALS),
    )


def _forward_signal(signal_number: int, spawn_task: asyncio.Task[asyncio.subprocess.Process]) -> None:
    # A terminal signals the whole foreground process group, which includes the child.
    if spawn_task.exception() or (signal_number in _TERMINAL_SIGNALS and _is_foreground_process()):
        return
    if (child := spawn_task.result()).returncode is None:
        child.send_signal(signal_number)


def _is_foreground_process() -> bool:
    try:
        with Path("/dev/tty").open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
