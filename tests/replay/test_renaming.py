"""Test which values a replay may rename, with and without calibration, and the rewriting of responses."""

import itertools
import json
import random
import string
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import pytest
from replay.engine_helpers import (
    Send,
    build_chat_request,
    build_function_request,
    build_response,
    build_tool_messages,
    calibrate_agent,
    read_reply,
    record_agent,
    record_requests,
    replay_requests,
    run_agent,
)

from otel_agent_diff.protocols.model import Request, Response, ToolCall
from otel_agent_diff.protocols.registry import build_request
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.matching import ordering

GENERATOR = random.Random(1)
COUNTER = itertools.count(17)
TEMPFILE_ALPHABET = string.ascii_lowercase + string.digits + "_"


def generate_text(alphabet: str, length: int) -> str:
    return "".join(GENERATOR.choices(alphabet, k=length))


def build_result_request(result: Any, **parameters: Any) -> Request:
    return build_chat_request("hi", *build_tool_messages("create_order", json.dumps(result)), **parameters)


ID_GENERATORS: dict[str, Callable[[], Any]] = {
    "uuid": lambda: str(uuid.UUID(int=GENERATOR.getrandbits(128))),
    "hex": lambda: generate_text("0123456789abcdef", 32),
    "short_hex": lambda: "T-" + generate_text("0123456789abcdef", 8),
    "prefixed": lambda: "re_" + generate_text(string.ascii_letters + string.digits, 24),
    "url_safe": lambda: generate_text(string.ascii_letters + string.digits + "-_", 21),
    "mkdtemp": lambda: f"/tmp/ticket-{generate_text(TEMPFILE_ALPHABET, 8)}/note.txt",
    "nested_mkdtemp": lambda: f"/home/ci/work/job-{generate_text(TEMPFILE_ALPHABET, 8)}",
    "windows": lambda: f"C:\\Users\\ci\\AppData\\Local\\Temp\\tmp{generate_text(TEMPFILE_ALPHABET, 8)}",
    "pytest": lambda: f"/tmp/pytest-of-ci/pytest-{next(COUNTER)}/test_a0",
    "pytest_rerun": lambda: f"/home/ci/scratch/pytest-of-ci/pytest-7/popen-gw0/test_a{next(COUNTER)}/note.txt",
    "serial": lambda: f"ord-{next(COUNTER)}",
    "number": lambda: next(COUNTER),
}


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("form", ID_GENERATORS)
def test_generated_value_is_renamed_and_rewritten(form: str, is_streamed: bool) -> None:
    GENERATOR.seed(form)

    def run_order_agent(send: Send) -> None:
        value = ID_GENERATORS[form]()
        reply = read_reply(send(build_result_request({"id": value}, stream=is_streamed)))
        assert reply.tool_calls[0].arguments == {"order_id": value, "amount": first_values[0]["amount"]}
        send(build_function_request("close_order", order_id=value))

    def respond(request: Request) -> Response:
        if request.protocol:
            value = json.loads(json.loads(request.body)["messages"][-1]["content"])["id"]
            first_values.append({"order_id": value, "amount": value if form == "number" else 5})
        return build_response(request, None, ToolCall("call_2", "close_order", first_values[0]))

    first_values: list[dict[str, Any]] = []
    recording = record_agent(run_order_agent, respond)
    result = run_agent(run_order_agent, ReplayEngine(recording, live_tools=True))
    assert result.verdict == "incomplete"
    assert all(value in result.gaps[0].message for value in result.renamed_values)
    recording, result = calibrate_agent(recording, run_order_agent)
    assert result.verdict == "pass"
    assert {run_agent(run_order_agent, ReplayEngine(recording, live_tools=True)).verdict for _ in range(30)} == {"pass"}


@pytest.mark.parametrize(
    ("key", "template", "verdict"),
    [
        ("output", "3 passed in 0.{}s", "pass"),
        ("elapsed_ms", "{}", "pass"),
        ("total", "{}", "fail"),
        ("total", "{}.5", "fail"),
        ("quantity", "{}", "fail"),
        ("note", "refund USD{}", "fail"),
        ("note", "refund ${} now", "fail"),
    ],
)
def test_calibration_accepts_durations_but_no_amounts(key: str, template: str, verdict: str) -> None:
    def run_timed_agent(send: Send) -> None:
        send(build_result_request({key: template.format(next(COUNTER))}))

    assert calibrate_agent(record_agent(run_timed_agent), run_timed_agent)[1].verdict == verdict


@pytest.mark.parametrize(("old", "new"), [(str(uuid.UUID(int=1)), str(uuid.UUID(int=2))), ("A-1", "A-2"), ("3s", "9s")])
def test_calibration_does_not_approve_stable_change(old: str, new: str) -> None:
    def build_account_request(value: str) -> Request:
        return build_result_request({"ticket": str(uuid.uuid4()), "setting": value})

    recording = record_requests(build_account_request(old))
    calibrated, result = calibrate_agent(recording, lambda send: send(build_account_request(new)))
    assert calibrated.calibration is None
    assert result.drift
    assert [(item.path, item.recorded, item.replayed) for item in result.drift.changes] == [("setting", old, new)]


@pytest.mark.parametrize("replayed", ["ccd", "ccc", "cdd", "cda", "adc"])
def test_renaming_is_one_to_one(replayed: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(ordering, "ORDER_TIMEOUT_SECONDS", 0.01)
    ids = {letter: str(uuid.UUID(int=ord(letter))) for letter in "abcd"}
    recording = record_requests(*(build_function_request("f", value=ids[letter]) for letter in "aba"))
    result = replay_requests(recording, *(build_function_request("f", value=ids[letter]) for letter in replayed))
    assert result.verdict == "fail"


def test_equal_serial_of_other_entity_is_not_rewritten() -> None:
    call = ToolCall("call_2", "get_order", {"order_id": 1, "user_id": 1})
    recording = record_agent(
        lambda send: send(build_result_request({"id": 1, "user_id": 1})),
        lambda request: build_response(request, None, call),
    )
    response = ReplayEngine(recording).handle_request(build_result_request({"id": 2, "user_id": 1}))
    assert read_reply(response).tool_calls[0].arguments == {"order_id": 2, "user_id": 1}


@pytest.mark.parametrize(
    "time_format", ["%Y-%m-%dT%H:%M:%S.%f%z", "%Y-%m-%d", "%A, %B %d, %Y", "%d %b %Y %H:%M", "log_%Y%m%d_%H%M%S", "%s"]
)
def test_current_time_needs_no_calibration(time_format: str) -> None:
    def build_time_request(age_seconds: float) -> Request:
        moment = datetime.fromtimestamp(time.time() - age_seconds, UTC).astimezone()
        return build_chat_request(f"It is {moment.strftime(time_format)}.")

    recording = record_requests(build_time_request(40 * 86_400), age_seconds=40 * 86_400)
    assert replay_requests(recording, build_time_request(0)).verdict == "pass"
    assert replay_requests(recording, build_time_request(3 * 86_400)).verdict == "fail"


def test_only_generated_call_ids_need_no_calibration() -> None:
    def send_requests(call_id: str, send: Send) -> None:
        send(build_chat_request("hi"))
        send(build_chat_request("hi", *build_tool_messages("get_order", "ok", call_id)))

    for served_id, verdict in (("call_other", "pass"), ("abcdefgh", "incomplete")):
        response = build_response(build_chat_request("hi"), None, ToolCall(served_id, "get_order", {}))
        recording = record_agent(lambda send: send_requests("abcdefgh", send), lambda _: response)  # noqa: B023
        assert run_agent(lambda send: send_requests("zyxwvuts", send), ReplayEngine(recording)).verdict == verdict


def test_url_and_plain_response_are_renamed() -> None:
    old_id, new_id = str(uuid.uuid4()), str(uuid.uuid4())
    old_request, new_request = (build_request("GET", f"http://127.0.0.1/a/{value}", b"") for value in (old_id, new_id))
    recording = record_agent(lambda send: send(old_request), lambda request: build_response(request, f"a-{old_id}"))
    assert json.loads(ReplayEngine(recording).handle_request(new_request).body) == {"result": f"a-{new_id}"}


def test_value_that_equals_generated_call_id_is_not_renamed() -> None:
    old_request, new_request = (build_chat_request(*build_tool_messages("f", f"total {n}", "1")) for n in (1, 2))
    assert replay_requests(record_requests(old_request), new_request).verdict == "fail"
