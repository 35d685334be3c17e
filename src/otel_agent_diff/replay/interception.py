"""Connect everything that the process sends to one session, and undo that afterwards."""

import threading
from contextlib import ExitStack

from otel_agent_diff.environment import set_default_variables
from otel_agent_diff.errors import InputError
from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.replay.active_session import activate_session
from otel_agent_diff.replay.providers import build_placeholder_keys
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.session import Session
from otel_agent_diff.replay.task_path import track_tasks
from otel_agent_diff.replay.trace_adapter import is_trace_recording
from otel_agent_diff.replay.transports.network_guard import guard_network
from otel_agent_diff.replay.transports.proxy_redirect import redirect_to_proxy
from otel_agent_diff.replay.transports.redirect import redirect_transports

_process_lock = threading.Lock()


def intercept_process(session: Session, source: Recording | None) -> ExitStack:
    """Send the requests of every thread to `session`, until the returned stack is closed.

    `source` is what the session replays, or None if it records.
    """
    if not _process_lock.acquire(blocking=False):
        raise InputError(
            "a recording or a replay is already open in this process, and it covers every thread and task.",
            "end it first: recording(), replaying() and replay=True cannot be nested or run concurrently",
        )
    is_offline = source is not None
    with ExitStack() as stack:
        stack.callback(_process_lock.release)
        if is_offline:
            stack.enter_context(supply_placeholder_keys(source))
        stack.enter_context(activate_session(session))
        redirect_to_proxy(stack, session)
        track_tasks(stack)
        guard_network(stack, session, is_offline=is_offline)
        redirect_transports(stack, session, is_offline=is_offline)
        return stack.pop_all()


def supply_placeholder_keys(source: Recording | None) -> ExitStack:
    """Set the missing API keys that the clients of `source`, or else any client, need to start."""
    protocols = (
        {event.request.protocol for event in source.events} if source and not is_trace_recording(source) else None
    )
    return set_default_variables(build_placeholder_keys(protocols))


def reject_bypassed_recording(recorder: Recorder) -> None:
    if recorder.bypassed_addresses:
        raise InputError(
            f"a request to the model provider at {recorder.bypassed_addresses[0]} cannot be recorded, and was stopped.",
            "use a client that is built on httpx2 or httpx, or make the function that calls the model @replayable",
        )


def build_replayable_recording(recorder: Recorder) -> Recording:
    """Return the run of `recorder`. Raise `InputError` if a replay of it would not cover the model requests."""
    reject_bypassed_recording(recorder)
    recording = recorder.build_recording()
    if not recording.events:
        raise InputError(
            "nothing was recorded: this process made no request and called no @replayable function.",
            "run the agent in this process; for a command, use otel-agent-diff record --recording",
        )
    return recording
