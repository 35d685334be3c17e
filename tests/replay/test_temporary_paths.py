"""Test the renaming of the directories that pytest creates, under any --basetemp."""

from functools import partial

import pytest
from replay.engine_helpers import (
    Send,
    build_chat_request,
    build_response,
    calibrate_agent,
    read_reply,
    record_agent,
    replay_requests,
)

from otel_agent_diff.replay.engine import ReplayEngine


def report_directory(directory: str, send: Send) -> str | None:
    return read_reply(send(build_chat_request(f"Saved in {directory}/a.txt."))).text


@pytest.mark.parametrize(
    "directory",
    ["/build/base/test_save0", "/tmp/base/popen-gw1/test_save0", "/tmp/pytest-of-ann/pytest-3/test_save0"],
)
def test_test_directory_is_renamed_under_any_root(directory: str) -> None:
    respond = partial(build_response, text="Read /build/base/test_save0/a.txt")
    recording = record_agent(partial(report_directory, "/build/base/test_save0"), respond)
    directories = iter(["/build/base/test_save1", "/build/base/test_save2"])
    recording, _ = calibrate_agent(recording, lambda send: report_directory(next(directories), send))
    engine = ReplayEngine(recording)
    assert report_directory(directory, engine.handle_request) == f"Read {directory}/a.txt"
    assert engine.finish().verdict == "pass"
    assert replay_requests(recording, build_chat_request("Saved in /build/base/test_load0/a.txt.")).verdict == "fail"


def test_stable_path_with_a_test_name_is_drift() -> None:
    recording = record_agent(partial(report_directory, "/data/test_set1"))
    assert replay_requests(recording, build_chat_request("Saved in /data/test_set2/a.txt.")).verdict != "pass"
    assert calibrate_agent(recording, partial(report_directory, "/data/test_set2"))[1].verdict == "fail"


def test_test_name_below_a_renamed_directory_is_rewritten() -> None:
    respond = partial(build_response, text="Create /tmp/tmpab12cd34/test_case1")
    recording = record_agent(partial(report_directory, "/tmp/tmpab12cd34"), respond)
    send = ReplayEngine(recording).handle_request
    assert report_directory("/tmp/tmpef56gh78", send) == "Create /tmp/tmpef56gh78/test_case1"
