"""Replay of a conversation that grows by 2 kB a turn, relative to vcrpy without body matching."""

from pathlib import Path

import feed_replay
from measure import CLI, PYTHON, Benchmark

CONVERSATION_NAMES = [name for name in feed_replay.CONVERSATIONS if name != "warm-up"]
EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


def build_benchmarks(directory):
    feed_replay.record_conversations(directory)
    _print_sizes(directory)

    def build_command(mode, name):
        return [PYTHON, feed_replay.__file__, mode, name, directory]

    configurations = [
        (f"{label}, {name}", (mode, name), ("vcrpy", name), 0.5)
        for label, mode in (("In process", "replaying"), ("Through the proxy", "proxy"))
        for name in CONVERSATION_NAMES
    ]
    configurations.append(
        ("Matching per GB, 200 turns against 50", ("matching", "200 turns"), ("matching", "50 turns"), 1)
    )
    benchmarks = [
        Benchmark(
            title,
            build_command(*arguments),
            build_command(*reference_arguments),
            round_count=2,
            prints_seconds=True,
            target_ratio=target_ratio,
        )
        for title, arguments, reference_arguments, target_ratio in configurations
    ]
    return [*benchmarks, _build_command_benchmark()]


def _build_command_benchmark():
    agent_command = [PYTHON, EXAMPLES_DIRECTORY / "http_agent.py"]
    return Benchmark(
        "The `replay` command with the example agent, against importing the agent's HTTP client",
        [CLI, "replay", EXAMPLES_DIRECTORY / "refund.recording.jsonl", "--live-tools", "--", *agent_command],
        [PYTHON, "-c", "import httpx2; httpx2.Client()"],
        round_count=5,
    )


def _print_sizes(directory):
    print("\n| Conversation | Received | Recording | vcrpy's cassette |\n|---|---|---|---|")
    for name in CONVERSATION_NAMES:
        received_bytes = sum(map(len, feed_replay.build_conversation(name)[0]))
        sizes = [received_bytes, *(path.stat().st_size for path in feed_replay.get_paths(directory, name))]
        print(f"| {name} |", *(f"{size / 1000:,.0f} kB |" for size in sizes), flush=True)
