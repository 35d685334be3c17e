"""Let a process find the session of an ancestor without an environment variable, which MCP clients do not pass on.

A session writes its URL to a file that is named after its process, and holds a lock on that file. A file that a killed
process left behind has no lock, and is ignored.
"""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from otel_agent_diff.errors import InputError
from otel_agent_diff.replay.providers import LOOPBACK_HOST

if sys.platform != "win32":
    import fcntl

_START_TIMEOUT_SECONDS = 60
# Not `tempfile.gettempdir()`: MCP clients do not pass TMPDIR on either.
_PARENT_DIRECTORY = Path(os.path.expandvars("%TEMP%") if sys.platform == "win32" else "/tmp")


@contextmanager
def publish_session_url(url: str) -> Iterator[None]:
    """Make `url` the result of `find_session_url` in the descendants of this process."""
    directory = _get_directory()
    path = directory / f"{os.getpid()}-{time.monotonic_ns():020}"
    try:
        directory.mkdir(mode=0o700, exist_ok=True)
        if not _is_private(directory):
            raise PermissionError(0, "the directory belongs to another user, or others may write to it")
        file = path.open("x")
    except OSError as error:
        raise InputError(
            f"cannot create {path}: {error.strerror}.", f"remove {directory}, and make {directory.parent} writable"
        ) from None
    try:
        with file:
            if sys.platform != "win32":
                fcntl.flock(file, fcntl.LOCK_EX)
            print(url, end="", file=file, flush=True)
            yield
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def publish_session_on_demand(start_proxy: Callable[[], object]) -> Iterator[None]:
    """Publish a port instead of a URL. When a descendant connects, call `start_proxy`, which publishes the URL.

    Most sessions have no descendant, and a proxy takes much longer to start than a socket.
    """
    is_closing = False

    def accept_connections() -> None:
        while True:
            with listener.accept()[0]:
                if is_closing:
                    return
                start_proxy()

    with socket.create_server((LOOPBACK_HOST, 0)) as listener:
        listener.settimeout(None)
        thread = threading.Thread(target=accept_connections, daemon=True)
        thread.start()
        try:
            with publish_session_url(str(listener.getsockname()[1])):
                yield
        finally:
            is_closing = True
            with socket.socket() as connection:  # Closing the listener would not interrupt `accept`.
                connection.connect_ex(listener.getsockname())
            thread.join(_START_TIMEOUT_SECONDS)


def find_session_url(process_ids: list[int]) -> str | None:
    """Return the URL of the latest open session of the first of `process_ids` that has one."""
    address = _read_address(process_ids)
    if address and address.isdecimal():
        with (
            suppress(OSError),
            socket.create_connection((LOOPBACK_HOST, int(address)), _START_TIMEOUT_SECONDS) as peer,
        ):
            peer.recv(1)  # The session closes the connection once its proxy runs.
        if (url := _read_address(process_ids)) == address:
            raise InputError("the recording or replay did not start its proxy.", "see the errors of its process")
        return find_session_url(process_ids) if url else None
    return address


def _read_address(process_ids: list[int]) -> str | None:
    directory = _get_directory()
    if not _is_private(directory):
        return None
    paths = sorted(directory.iterdir(), reverse=True)
    for process_id in process_ids:
        for path in paths:
            if path.name.startswith(f"{process_id}-"):
                with suppress(FileNotFoundError), path.open() as file:
                    if (url := file.read()) and _is_locked(file):
                        return url
    return None


def list_ancestor_ids() -> list[int]:
    """List the process ids of this process's ancestors, nearest first."""
    process_ids = [os.getppid()]
    while (parent_id := _read_parent_id(process_ids[-1])) and parent_id not in process_ids:
        process_ids.append(parent_id)
    return process_ids


def _read_parent_id(process_id: int) -> int | None:
    with suppress(OSError, ValueError):
        if sys.platform == "linux":
            # The command name, in parentheses, may hold spaces. The state and the parent's id follow it.
            return int(Path(f"/proc/{process_id}/stat").read_bytes().rpartition(b")")[2].split()[1])
        command = ["/bin/ps", "-o", "ppid=", "-p", str(process_id)]
        return int(subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout)
    return None


def _get_directory() -> Path:
    return _PARENT_DIRECTORY / f"otel-agent-diff-sessions-{'' if sys.platform == 'win32' else os.getuid()}"


def _is_private(directory: Path) -> bool:
    try:
        status = directory.lstat()
    except OSError:
        return False
    return sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _is_locked(file: IO[str]) -> bool:
    if sys.platform == "win32":
        return True
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
