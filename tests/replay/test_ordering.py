"""Test that concurrent responses are released in their recorded order."""

import random
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

import pytest
from replay.engine_helpers import (
    Send,
    build_chat_request,
    build_response,
    read_reply,
    record_agent,
    record_requests,
    replay_requests,
    run_agent,
)

from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.matching import ordering
from otel_agent_diff.replay.recorder import Recorder


def run_parallel_agents(merge: str, has_equal_prompts: bool, generator: random.Random, send: Send) -> None:
    def run_sub_agent(number: int) -> str:
        messages = ["Research." if has_equal_prompts else f"Research topic-{number}."]
        for _ in range(2):
            time.sleep(generator.random() / 200)
            messages.append(str(read_reply(send(build_chat_request(*messages, task_path=str(number)))).text))
        return messages[-1]

    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(run_sub_agent, number) for number in range(4)]
        answers = [future.result() for future in (futures if merge == "task" else as_completed(futures))]
    send(build_chat_request(*answers))


@pytest.mark.parametrize(("merge", "has_equal_prompts"), [("task", False), ("task", True), ("completion", False)])
def test_parallel_sub_agents_replay(merge: str, has_equal_prompts: bool) -> None:
    generator = random.Random(4)

    def respond(request: Request) -> Response:
        time.sleep({"0": 0.08, "1": 0.02, "2": 0.06, "3": 0.04}.get(request.task_path, 0))
        return build_response(request, f"answer {generator.random()}")

    agent = partial(run_parallel_agents, merge, has_equal_prompts, generator)
    recording = record_agent(agent, respond)
    with ThreadPoolExecutor(4) as executor:
        verdicts = executor.map(lambda _: run_agent(agent, ReplayEngine(recording)).verdict, range(20))
        assert list(verdicts) == ["pass"] * 20


def record_intervals(**intervals: tuple[float, float]) -> Recording:
    recorder, start_time = Recorder(), time.time()
    for prompt, (start, end) in intervals.items():
        request = build_chat_request(prompt)
        recorder.add_event(request, build_response(request), start_time + start, start_time + end)
    return recorder.build_recording()


def test_concurrent_requests_may_run_one_at_a_time(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(ordering, "ORDER_TIMEOUT_SECONDS", 0.01)
    recording = record_intervals(a=(0, 2), b=(0, 1))
    assert replay_requests(recording, *map(build_chat_request, "ab")).verdict == "pass"


def test_timeout_grows_with_recorded_gap(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(ordering, "ORDER_TIMEOUT_SECONDS", 0.01)
    engine = ReplayEngine(record_intervals(a=(5, 6), b=(7, 8)))
    with ThreadPoolExecutor() as executor:
        future = executor.submit(engine.handle_request, build_chat_request("b"))
        with pytest.raises(TimeoutError):  # Ten times the base timeout passes without drift.
            future.result(timeout=0.1)
        assert engine.handle_request(build_chat_request("a")).status == future.result().status == 200


def test_request_that_must_wait_changes_nothing() -> None:
    first, second = map(build_chat_request, "ab")
    engine = ReplayEngine(record_requests(first, second))
    assert engine.try_handle_request(second) is None
    assert engine.try_handle_request(first)
    assert engine.try_handle_request(second)
    assert engine.finish().verdict == "pass"
