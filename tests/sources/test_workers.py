"""Worker processes change only the speed. They run in subprocesses, because a process with threads is never forked."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from polling import wait_until
from trace_builder import ToolCall, build_trace, make_uuid

from otel_agent_diff.card.serialization import encode_card
from otel_agent_diff.sources import workers

PRELUDE = f"""
import json, os, sys, time
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from otel_agent_diff.sources import loader, pair, population, workers
loader._MIN_SPANS_PER_PROCESS = pair._MIN_PARALLEL_SIDE_BYTES = population._MIN_CARDS_PER_PROCESS = 1
workers._CGROUP_DIRECTORY = os.devnull
forks = []
os.register_at_fork(after_in_parent=lambda: forks.append(1))
"""
RUN_COMMANDS = """
from commands import invoke_cli
for command in sys.argv[1:]:
    forks.clear()
    print(json.dumps([invoke_cli(*command.split()), len(forks)]))
"""
COMMANDS = [
    "a/0.jsonl b/0.jsonl --format json --all",
    "a b --all",
    "cards b --all",
    "a mixed --all",
    "broken b",
    "a broken",
    "broken other-broken",
    "card a b --content all --out saved",
    "stats cards b --format json",
    "stats cards duplicates --format json",
    "stats broken-cards cards",
    "learn a b",
]


def start_script(script, *arguments, cpu_count=3, **options):
    environment = os.environ | {"PYTHON_CPU_COUNT": str(cpu_count)} | options.pop("env", {})
    command = [sys.executable, "-W", "error", "-c", PRELUDE + script, *arguments]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def run_script(script, *arguments, **options):
    stdout, stderr = start_script(script, *arguments, **options).communicate(timeout=120)
    assert stderr == ""
    return [json.loads(line) for line in stdout.splitlines()]


def write_inputs(directory):
    for name in ("a", "b", "cards"):
        (directory / name).mkdir()
    for index in range(6):
        for offset, name in enumerate(("a", "b")):
            seed = 2 * index + offset
            call = ToolCall("pay", {"amount": 5 + (seed == 1)}, {"id": make_uuid(seed)})
            trace = build_trace(call, seed=seed, user=f"Pay invoice {index // 2}.")
            trace.write_otlp(directory / name / f"{index}.jsonl")
            if name == "a":
                (directory / "cards" / f"{index}.json").write_bytes(encode_card(trace.build_stored_card()))
    for name, source, file_names, text in (
        ("broken", "a", ["5.jsonl"], '{"resourceSpans": 1}'),
        ("other-broken", "b", ["0.jsonl"], "{"),
        ("broken-cards", "cards", ["3.json", "5.json"], '{"schema_version": 2}'),
        ("duplicates", "cards", ["copy.json"], (directory / "cards/0.json").read_text()),
        ("mixed", "b", ["card.json"], (directory / "cards/0.json").read_text()),
    ):
        shutil.copytree(directory / source, directory / name)
        for file_name in file_names:
            (directory / name / file_name).write_text(text)


def test_commands_print_and_save_the_same_with_workers(tmp_path):
    write_inputs(tmp_path)
    outputs, fork_counts, saved_cards = {}, {}, {}
    for cpu_count in (1, 3):
        options = {"cpu_count": cpu_count, "cwd": tmp_path, "env": {"OTEL_AGENT_DIFF_KEY": "secret"}}
        outputs[cpu_count], fork_counts[cpu_count] = zip(*run_script(RUN_COMMANDS, *COMMANDS, **options), strict=True)
        saved_cards[cpu_count] = {path.name: path.read_bytes() for path in tmp_path.glob("saved/*.json")}
        shutil.rmtree(tmp_path / "saved")
    assert outputs[3] == outputs[1]
    assert [status for status, _ in outputs[3][:8]] == [1, 1, 1, 1, 2, 2, 2, 0]
    assert "3.json" in outputs[3][-2][1]
    assert saved_cards[3] == saved_cards[1]
    assert len(saved_cards[3]) == 12
    assert not any(fork_counts[1])
    assert all(fork_counts[3])


def test_api_forks_only_on_request_and_workers_share_temporary_key(tmp_path):
    write_inputs(tmp_path)
    script = """
from otel_agent_diff import ReadOptions, diff, stats
for options in (ReadOptions(max_processes=2), None):
    forks.clear()
    result = diff("a/1.jsonl", "b/1.jsonl", content="none", read_options=options)
    stats("a", "b", read_options=options)
    print(json.dumps([result.verdict, bool(result.baseline.key_id), len(forks)]))
"""
    environment = {"OTEL_AGENT_DIFF_KEY": "", "XDG_CONFIG_HOME": str(tmp_path)}
    assert run_script(script, cwd=tmp_path, env=environment) == [["pass", True, 3], ["pass", True, 0]]


def test_share_is_computed_here_if_worker_fails_or_cannot_be_forked():
    script = """
import threading
parent_id = os.getpid()
def map_items(in_worker):
    function = lambda item: [item, os.getpid() == parent_id or in_worker()]
    print(json.dumps(list(workers.map_in_workers(function, [0, 1], 2, [1, 1], 1))))
map_items(lambda: False)
map_items(lambda: os.kill(os.getpid(), 9))
map_items(lambda: 1 / 0)
map_items(threading.Lock)  # It cannot be pickled.
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
map_items(lambda: False)
"""
    assert run_script(script) == [[[0, True], [1, False]], *[[[0, True], [1, True]]] * 4]


@pytest.mark.parametrize(("signal_number", "expected_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_workers_end_silently_with_command(tmp_path, signal_number, expected_status):
    write_inputs(tmp_path)
    script = """
import signal
from otel_agent_diff.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
loader._build_trace_card = lambda *_: (open(f"{os.getpid()}.started", "w").close(), time.sleep(100))
main()
"""
    process = start_script(script, "a", "b", cwd=tmp_path, process_group=0)
    wait_until(lambda: len(list(tmp_path.glob("*.started"))) == 2, description="both sides are being read")
    (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
    assert process.communicate(timeout=30) == ("", "")  # A remaining worker would keep the pipes open.
    assert process.returncode == expected_status


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 4),
        ({"cpu.max": "max 100000"}, 4),
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "25000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_process_count_respects_cpu_quota(tmp_path, monkeypatch, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in (files | {"memory.max": "4096"}).items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(workers, "_CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    assert workers.count_usable_processes(8) == expected
    assert workers.get_memory_limit() == 4096


def test_shares_keep_order_and_are_balanced():
    generator = random.Random(1)
    for _ in range(300):
        weights = [generator.choice((0, 1, 7, 500)) for _ in range(generator.randrange(1, 40))]
        share_count = generator.randrange(1, 5)
        shares = workers.split_by_weight(weights, weights, share_count)
        assert [weight for share in shares for weight in share] == weights
        assert len(shares) <= share_count
        assert max(map(sum, shares)) <= sum(weights) / share_count + max(weights) + 1
