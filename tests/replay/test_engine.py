"""Test drift, its report, and the refusal of live writes."""

import itertools
import json
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import pytest
from replay.engine_helpers import (
    Send,
    build_chat_request,
    build_function_request,
    build_response,
    build_tool_messages,
    calibrate_agent,
    record_agent,
    record_requests,
    replay_requests,
    run_agent,
)

from otel_agent_diff.protocols.model import Request, Response, ToolCall
from otel_agent_diff.protocols.registry import build_request
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.matching import ordering
from otel_agent_diff.replay.matching.renaming import Unifier
from otel_agent_diff.replay.report import render_replay_result


def run_swallowing_agent(requests: list[Request], send: Send) -> None:
    for request in requests:
        with suppress(Exception):
            if send(request).status != 200:
                raise RuntimeError("request failed")


@pytest.mark.parametrize(
    ("prompts", "kind", "event"),
    [
        ("axbc", "changed_request", 2),
        ("abcc", "extra_request", 4),
        ("aabc", "extra_request", 2),
        ("ab", "missing_request", 3),
        ("acb", "reordered", 2),
    ],
)
def test_swallowed_drift_fails(prompts: str, kind: str, event: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(ordering, "ORDER_TIMEOUT_SECONDS", 0.01)
    recording = record_requests(*map(build_chat_request, "abc"))
    result = run_agent(partial(run_swallowing_agent, list(map(build_chat_request, prompts))), ReplayEngine(recording))
    assert result.drift
    assert (result.verdict, result.drift.kind, result.drift.event) == ("fail", kind, event)
    assert result.served_count == event - 1


def build_ticket_requests(generator: random.Random, **changes: Any) -> list[Request]:
    """Return the requests of a run whose ticket ids are new, and whose other values are stable."""
    first_id, second_id = (str(uuid.UUID(int=generator.getrandbits(128))) for _ in range(2))
    values = {"prompt": "Refund order 7.", "total": 49.9, "account": str(uuid.UUID(int=7)), "due": "2031-03-02"}
    values |= {"sku": "KET-17", "model": "gpt-4o", "closed": 0} | changes
    ticket = {key: values[key] for key in ("total", "account", "due", "sku")} | {"tickets": [first_id, second_id]}
    closed_id = [first_id, second_id, str(uuid.UUID(int=generator.getrandbits(128)))][int(str(values["closed"]))]
    messages = [str(values["prompt"]), *build_tool_messages("create_tickets", json.dumps(ticket))]
    return [
        build_chat_request(*messages[:1], model=values["model"]),
        build_chat_request(*messages),
        build_function_request("close_ticket", ticket_id=closed_id),
        build_chat_request(*messages, *build_tool_messages("close_ticket", "done", "call_2")),
    ]


def test_no_planted_drift_passes(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(ordering, "ORDER_TIMEOUT_SECONDS", -1)
    generator = random.Random(13)
    recording = record_requests(*build_ticket_requests(generator))
    recording, result = calibrate_agent(recording, lambda send: list(map(send, build_ticket_requests(generator))))
    assert result.verdict == replay_requests(recording, *build_ticket_requests(generator)).verdict == "pass"
    for _ in range(3000):
        changes = {
            "prompt": f"Refund order {generator.randrange(8, 999)}.",
            "total": generator.randrange(5000, 99999) / 100,
            "account": str(uuid.UUID(int=generator.getrandbits(128))),
            "due": f"2031-04-{generator.randrange(10, 29)}",
            "sku": f"KET-{generator.randrange(18, 99)}",
            "model": f"gpt-{generator.randrange(5, 9)}",
            "closed": generator.randrange(1, 3),
        }
        mutation = generator.choice([*changes, "repeat", "insert", "remove", "swap"])
        requests = build_ticket_requests(generator, **{key: changes[key] for key in changes if key == mutation})
        index, other_index = generator.sample(range(len(requests)), 2)
        if mutation in ("repeat", "insert"):
            extra_request = requests[index] if mutation == "repeat" else build_function_request("close_ticket")
            requests.insert(generator.randrange(len(requests) + 1), extra_request)
        elif mutation == "remove":
            del requests[index]
        elif mutation == "swap":
            requests[index], requests[other_index] = requests[other_index], requests[index]
        assert run_agent(partial(run_swallowing_agent, requests), ReplayEngine(recording)).verdict == "fail", mutation


@pytest.mark.parametrize("encode", [json.dumps, repr])
def test_changed_tool_result_is_shown_by_path(encode: Any) -> None:
    def build_result_request(total: float) -> Request:
        content = encode({"ticket_id": str(uuid.uuid4()), "total": total})
        return build_chat_request("hi", *build_tool_messages("create_ticket", content))

    result = replay_requests(record_requests(build_result_request(49.9)), build_result_request(74.85))
    assert result.drift
    changes = [(item.part, item.tool, item.path, item.recorded, item.replayed) for item in result.drift.changes]
    assert changes == [("tool_result", "create_ticket", "total", 49.9, 74.85)]
    assert "49.9 → 74.85" in render_replay_result(result, "run.jsonl")


def test_changed_prompt_and_tool_definition_are_named() -> None:
    def build_configured_request(prompt: str, *names: str) -> Request:
        tools = [{"type": "function", "function": {"name": name}} for name in names]
        return build_chat_request({"role": "system", "content": prompt}, "hi", tools=tools)

    recording = record_requests(build_configured_request("Be brief.", "a", "b"))
    result = replay_requests(recording, build_configured_request("Be kind.", "new", "a", "b"))
    assert result.drift
    assert [(item.part, item.tool) for item in result.drift.changes] == [("tool_definition", "new"), ("prompt", None)]


def test_function_that_became_replayable_has_a_remedy() -> None:
    result = replay_requests(record_requests(build_chat_request("hi")), build_function_request("issue_refund"))
    assert result.verdict == "fail"
    assert result.notes == ["no call of issue_refund is recorded; if @replayable is new on it, record again"]


def test_boolean_differs_from_number() -> None:
    recording = record_requests(build_function_request("notify", is_urgent=True))
    assert replay_requests(recording, build_function_request("notify", is_urgent=1)).verdict == "fail"


@pytest.mark.parametrize("depth", [450, 200_000])
def test_deeply_nested_request_is_compared(depth: int) -> None:
    recorded, changed = (
        Request(channel="function", endpoint="f", body=b'{"a":' + b"[" * depth + value + b"]" * depth + b"}")
        for value in (b"1", b"2")
    )
    assert replay_requests(record_requests(recorded), recorded).verdict == "pass"
    assert replay_requests(record_requests(recorded), changed, recorded).verdict == "fail"


def test_errors_and_retries_replay_in_order() -> None:
    request = build_chat_request("hi")
    responses = [Response(status=429, body=b"{}"), Response(status=0, is_aborted=True), build_response(request)]
    remaining_responses = iter(responses)
    recording = record_agent(lambda send: [send(request) for _ in responses], lambda _: next(remaining_responses))
    engine = ReplayEngine(recording)
    assert [engine.handle_request(request) for _ in responses] == responses
    assert engine.finish().verdict == "pass"


def test_exit_status_and_bypass_are_drift() -> None:
    recording = record_requests()
    recording.exit_status = 0
    engine = ReplayEngine(recording)
    engine.report_bypass("provider.test:443")
    results = [ReplayEngine(recording).finish(1), engine.finish(0), ReplayEngine(recording).finish(0)]
    assert [result.drift and result.drift.kind for result in results] == ["exit_status", "bypass", None]


def test_history_is_compared_once(monkeypatch: pytest.MonkeyPatch) -> None:
    """The number of comparisons is linear in the turns, even if the first message changes in each request."""
    history = [f"turn {index}" for index in range(100)]
    requests = [build_chat_request(f"step {count}", *history[:count]) for count in range(100)]
    recording, comparison_counter = record_requests(*requests), itertools.count(1)
    monkeypatch.setattr(Unifier, "unify_texts", lambda *_: bool(next(comparison_counter)))
    assert replay_requests(recording, *requests).verdict == "pass"
    assert next(comparison_counter) <= 6 * len(requests)


@pytest.mark.parametrize(
    ("name", "arguments", "is_blocked"),
    [
        ("issue_refund", {"amount": 5}, True),
        ("frobnicate", {}, True),
        ("run_sql", {"sql": "DELETE FROM orders"}, True),
        ("transfer_to_account", {"amount": 5}, True),
        ("IssueRefund", {}, True),
        ("Bash", {"command": "rm -r build"}, True),
        ("run_sql", {"sql": "SELECT 1 FROM orders"}, False),
        ("get_order", {}, False),
        ("final_result", {"total": 5}, False),
        ("Payout", {"amount": 5}, True),
        ("transfer_to_billing", {}, False),
    ],
)
def test_live_write_is_refused(name: str, arguments: Any, is_blocked: bool) -> None:
    request = build_chat_request("hi")
    response = build_response(request, None, ToolCall("call_1", name, arguments))
    recording = record_agent(lambda send: send(request), lambda _: response)
    engine = ReplayEngine(recording)
    assert engine.handle_request(request).status == (400 if is_blocked else 200)
    result = engine.finish()
    assert (result.verdict, result.blocked_tool) == (("incomplete", name) if is_blocked else ("pass", None))
    assert ReplayEngine(recording, live_tools=True).handle_request(request) == response


@pytest.mark.parametrize(
    ("parameters", "is_output"),
    [
        ({"tool_choice": "required"}, True),
        ({"tool_choice": {"type": "function", "function": {"name": "WeatherReport"}}}, True),
        ({"tool_choice": {"name": "WeatherReport", "type": "tool"}}, True),
        ({"tool_choice": {"type": "any"}}, True),
        ({"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}, True),
        ({"tool_choice": "auto"}, False),
        ({"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function"}]}}, False),
        ({}, False),
    ],
)
def test_final_class_name_is_output_only_if_a_call_is_forced(parameters: dict[str, Any], is_output: bool) -> None:
    request = build_chat_request("hi", **parameters)
    response = build_response(request, None, ToolCall("call_1", "WeatherReport", {"degrees": 5}))
    engine = ReplayEngine(record_agent(lambda send: send(request), lambda _: response))
    assert run_agent(lambda send: send(request), engine).verdict == ("pass" if is_output else "incomplete")


def test_exception_while_serving_fails_and_releases_waiting_requests(monkeypatch: pytest.MonkeyPatch) -> None:
    first, second = map(build_chat_request, "ab")
    engine = ReplayEngine(record_requests(first, second))
    monkeypatch.setattr(engine, "_get_response", None)
    with ThreadPoolExecutor() as executor:
        future = executor.submit(engine.handle_request, second)
        run_swallowing_agent([first], engine.handle_request)
        assert future.result().status == 400
    result = engine.finish()
    assert result.drift
    assert (result.verdict, result.drift.kind) == ("fail", "unanswered_request")


@pytest.mark.parametrize("tool_name", ["issue_refund", "billing_issue_refund"])
@pytest.mark.parametrize("is_registered", [False, True])
def test_recorded_function_is_served_only_if_registered(tool_name: str, is_registered: bool) -> None:
    requests = [build_chat_request("hi"), build_function_request("Billing.issue_refund", amount=5)]
    agent, call = partial(run_swallowing_agent, requests), ToolCall("call_1", tool_name, {"amount": 5})
    engine = ReplayEngine(record_agent(agent, lambda request: build_response(request, None, call)))
    engine.register_replayable_tools(["issue_refund"] if is_registered else [])
    assert run_agent(agent, engine).blocked_tool == (None if is_registered else tool_name)


def test_registered_name_does_not_serve_tool_that_was_recorded_live() -> None:
    agent, call = partial(run_swallowing_agent, [build_chat_request("hi")]), ToolCall("call_1", "issue_refund", {})
    engine = ReplayEngine(record_agent(agent, lambda request: build_response(request, None, call)))
    engine.register_replayable_tools(["issue_refund"])
    assert run_agent(agent, engine).blocked_tool == "issue_refund"


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/api/chat", b'{}\n{"tool_calls": [{"function": {"arguments": {"a": {}}, "name": "issue_refund"}}]}'),
        ("POST", "/v2/chat", b'data: {"tool_calls": {"function": {"name": "issue_refund", "arguments": ""}}}\n\n'),
        ("POST", "/model/m/converse-stream", b'\0\xff{"start":{"toolUse":{"name":"issue_refund"}}}\xfe'),
        (
            "GET",
            "/v1/responses/resp_1",
            b'{"object": "response", "output": [{"type": "function_call", "name": "issue_refund", "arguments": "{}"}]}',
        ),
    ],
)
def test_live_write_in_plain_document_is_refused(method: str, path: str, body: bytes) -> None:
    request = build_request(method, f"http://127.0.0.1{path}", b"")
    recording = record_agent(lambda send: send(request), lambda _: Response(body=body))
    assert run_agent(lambda send: send(request), ReplayEngine(recording)).blocked_tool == "issue_refund"
