import asyncio
import dataclasses
import inspect
import itertools
import random
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

import otel_agent_diff
from otel_agent_diff import InputError, recording, replayable, replaying
from otel_agent_diff.recordings.files import read_recording

MODEL_REQUEST = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}


@dataclasses.dataclass
class Approval:
    order: int


@dataclasses.dataclass
class Rejection:
    order: int


class Ledger:
    def __init__(self):
        self.lock, self.entries = threading.Lock(), []

    @replayable
    def add_entry(self, entry, *, note=None):
        self.entries.append(entry)
        return len(self.entries), note

    @replayable
    async def add_entry_async(self, entry):
        self.entries.append(entry)
        return uuid.uuid4()

    @replayable
    @classmethod
    def draw_number(cls):
        return random.random()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def replay_unchanged(path, run_agent):
    with recording(path):
        expected = run_agent()
    with replaying(path):
        assert run_agent() == expected
    return expected


def test_function_only_runs_outside_a_session():
    ledger = Ledger()
    assert ledger.add_entry(ledger.lock) == (1, None)
    assert inspect.iscoroutinefunction(ledger.add_entry_async)
    assert str(inspect.signature(ledger.add_entry)) == "(entry, *, note=None)"


def test_import_loads_no_library():
    script = "import sys; from otel_agent_diff import replayable; replayable(len)([]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"msgspec", "httpx2", "anyio", "asyncio", "opentelemetry"} & set(modules)


def test_methods_are_served_in_order_and_do_not_run(path):
    ledger = Ledger()

    def run_agent():
        results = [ledger.add_entry("a"), ledger.add_entry(entry="a"), Ledger.draw_number(), Ledger.draw_number()]
        return *results, asyncio.run(ledger.add_entry_async("b"))

    assert replay_unchanged(path, run_agent)[:2] == ((1, None), (2, None))
    assert ledger.entries == ["a", "a", "b"]


def test_builtin_functions_are_served(path):
    functions = [replayable(time.time), replayable(uuid.uuid4), replayable(random.random)]
    replay_unchanged(path, lambda: [function() for function in functions])


def test_exception_differs_from_none(path):
    outcomes = iter([None, KeyError("order")])

    @replayable
    def find_order():
        if error := next(outcomes):
            raise error

    def run_agent():
        assert find_order() is None
        with pytest.raises(KeyError, match="order"):
            find_order()

    replay_unchanged(path, run_agent)


@pytest.mark.parametrize(("recorded", "replayed"), [(1, 2), (1, "1"), (1, True), (Approval(1), Rejection(1)), (1, len)])
def test_changed_argument_drifts_and_does_not_run(path, recorded, replayed):
    with recording(path):
        Ledger().add_entry(recorded)
    ledger = Ledger()
    with pytest.raises(otel_agent_diff.ReplayError), replaying(path, live_tools=True), suppress(InputError):
        ledger.add_entry(replayed)
    assert ledger.entries == []


def test_unsupported_argument_names_the_remedy(path):
    ledger = Ledger()
    with recording(path), pytest.raises(InputError, match=r"ignore=\['entry'\]"):
        ledger.add_entry(ledger.lock)
    assert ledger.entries == []
    count_rows = replayable(name="count_rows", ignore=["connection"])(lambda connection: id(connection))
    replay_unchanged(path, lambda: count_rows(threading.Lock()))


def test_unsupported_result_is_returned_but_not_replayed(path):
    create_lock = replayable(name="create_lock")(lambda: threading.Lock())
    with recording(path), pytest.warns(RuntimeWarning, match="cannot be replayed"):
        assert create_lock().acquire()
    with suppress(otel_agent_diff.ReplayError), replaying(path), pytest.raises(InputError, match="cannot be replayed"):
        create_lock()


def test_generator_is_refused():
    with pytest.raises(InputError, match="generator"):
        replayable(lambda: (yield))


def test_outer_call_covers_nested_requests(path, provider):
    @replayable
    def summarize_order():
        httpx2.post(f"{provider.origin}/openai/v1/chat/completions", json=MODEL_REQUEST).raise_for_status()
        with ThreadPoolExecutor() as executor:
            return Ledger.draw_number(), executor.submit(Ledger.draw_number).result()

    replay_unchanged(path, summarize_order)
    assert (len(read_recording(path).events), provider.request_count) == (1, 1)


def test_identical_concurrent_calls_get_their_own_results(path):
    numbers = itertools.count()

    @replayable
    async def draw_ticket():
        number = next(numbers)
        await asyncio.sleep((10 - number) / 500)
        return number

    async def run_agent():
        return await asyncio.gather(*(draw_ticket() for _ in range(10)))

    replay_unchanged(path, lambda: asyncio.run(run_agent()))


def test_timeout_expires_again(path):
    async def run_agent():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(replayable(asyncio.sleep)(60), 0.05)

    replay_unchanged(path, lambda: asyncio.run(run_agent()))


def test_child_process_is_served(path, tmp_path, provider):
    script = textwrap.dedent(f"""
        import asyncio, os, sys, uuid, httpx2
        from otel_agent_diff import replayable

        @replayable
        async def issue_refund(amount):
            httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json={MODEL_REQUEST}).raise_for_status()
            return uuid.uuid4(), amount

        try:
            print("result", asyncio.run(issue_refund(sys.argv[1])))
        except Exception:
            pass
    """)

    def run_command(*arguments, amount):
        command = [sys.executable, "-m", "otel_agent_diff", *arguments, "--", sys.executable, "-c", script, amount]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        return process.returncode, [line for line in (process.stdout + process.stderr).splitlines() if "UUID" in line]

    _, expected_lines = run_command("record", "--out", tmp_path / "cards", "--recording", path, amount="5")
    assert len(expected_lines) == 1
    assert run_command("replay", path, amount="5") == (0, expected_lines)
    assert run_command("replay", path, amount="6") == (1, [])
    assert provider.request_count == 1
