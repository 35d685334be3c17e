"""Worst-case inputs: each diff, relative to the same diff at a tenth of the size."""

import json

from measure import CLI, Benchmark
from traces import NANOSECONDS_PER_MILLISECOND, RunGenerator, write_spans


def build_disjoint_calls(generator, size, is_candidate):
    verb = "send" if is_candidate else "update"
    names = (f"{verb}_{'abcdefg'[index % 7]}" for index in range(size))
    return [generator.build_tool_span(name, {verb: generator.rng.random()}, "done") for name in names]


def build_random_arguments(generator, size, is_candidate):
    call_count = size + size // 9 if is_candidate else size
    return [generator.build_tool_span("update_row", {"row": generator.rng.random()}, "done") for _ in range(call_count)]


def build_repeated_call(generator, size, is_candidate):
    """Repeat one call. The candidate has one extra call, in the middle."""
    jobs = [2 if is_candidate and index == size // 2 else 1 for index in range(size + is_candidate)]
    return [generator.build_tool_span("poll_job", {"job": job}, "pending") for job in jobs]


def build_reversed_calls(generator, size, is_candidate):
    rows = sorted(range(size), reverse=is_candidate)
    return [generator.build_tool_span("update_row", {"row": row}, "done") for row in rows]


def build_concurrent_calls(generator, size, is_candidate):
    """Request all calls in one turn. They start and end in random order, and the candidate omits one."""
    rows = generator.rng.sample(range(is_candidate, size), size - is_candidate)
    requests = [
        {"type": "tool_call", "id": f"call_{row}", "name": "get_row", "arguments": {"row": row}} for row in rows
    ]
    model_span, start_time = generator.build_model_span(requests, "tool_call"), generator.current_time
    tool_spans = [
        generator.build_tool_span("get_row", {"row": row}, f"row {row}", f"call_{row}")
        for row in generator.rng.sample(rows, len(rows))
    ]
    for span in tool_spans:
        span["startTimeUnixNano"] = str(start_time + generator.rng.randrange(NANOSECONDS_PER_MILLISECOND))
    return [model_span, *tool_spans]


def build_large_json_result(generator, size, is_candidate):
    rows = [{"id": f"row-{index}", "note": f"Shelf {index} is full", "count": index} for index in range(size * 16)]
    rows[len(rows) // 2]["count"] += is_candidate
    return _build_read_and_write(generator, json.dumps(rows), {"count": rows[len(rows) // 2]["count"]})


def build_large_text_result(generator, size, is_candidate):
    lines = [f"worker {job % 9} finished job {job} in {generator.rng.randrange(99)} ms" for job in range(size * 27)]
    lines[len(lines) // 2] = f"the limit is {'low' if is_candidate else 'high'}"
    return _build_read_and_write(generator, "\n".join(lines), {"note": lines[len(lines) // 2]})


def build_long_history(generator, size, is_candidate):
    generator = RunGenerator(seed=is_candidate, history_length=50)
    return list(generator.generate_spans(size, drift_step=size // 2 if is_candidate else None))


def build_nested_agents(generator, size, is_candidate):
    """Nest `size` agents, each calling the next as a tool. The innermost call differs."""
    spans, parent_id = [], generator.root_id
    for depth in range(size):
        arguments = {"depth": depth + (is_candidate and depth == size - 1)}
        tool_span = generator.build_tool_span("delegate", arguments, "done") | {"parentSpanId": parent_id}
        agent_span = generator.build_agent_span(f"level-{depth}")
        agent_span |= {"startTimeUnixNano": tool_span["startTimeUnixNano"], "parentSpanId": tool_span["spanId"]}
        spans += tool_span, agent_span
        parent_id = agent_span["spanId"]
    end_time = generator.current_time + len(spans)
    return [span | {"endTimeUnixNano": str(end_time - index)} for index, span in enumerate(spans)]


# (name, build_spans, size of the larger input)
SCENARIOS = [
    ("Nothing in common", build_disjoint_calls, 20_000),
    ("One tool with other arguments", build_random_arguments, 20_000),
    ("One call repeated", build_repeated_call, 20_000),
    ("Full reversal", build_reversed_calls, 20_000),
    ("Concurrent calls", build_concurrent_calls, 10_000),
    ("Kilobytes of JSON in a result", build_large_json_result, 2_000),
    ("Kilobytes of text in a result", build_large_text_result, 2_000),
    ("Turns that repeat fifty calls", build_long_history, 2_000),
    ("Nested agents", build_nested_agents, 5_000),
]


def build_benchmarks(directory):
    return [
        Benchmark(
            f"{name}: {size:,} against {size // 10:,}",
            [CLI, *_write_trace_pair(directory, build_spans, size)],
            [CLI, *_write_trace_pair(directory, build_spans, size // 10)],
            round_count=2,
            exit_code=1,
            reference_exit_code=1,
            target_ratio=12,
        )
        for name, build_spans, size in SCENARIOS
    ]


def _write_trace_pair(directory, build_spans, size):
    """Write the baseline and the candidate, and yield their paths."""
    for seed, is_candidate in enumerate((False, True)):
        generator = RunGenerator(seed)
        spans = build_spans(generator, size, is_candidate)
        if spans[-1]["parentSpanId"]:
            spans.append(generator.build_root_span())
        yield write_spans(directory / f"{build_spans.__name__}-{size}-{seed}", spans)


def _build_read_and_write(generator, read_result, write_arguments):
    return [
        generator.build_tool_span("read_file", {"path": "report"}, read_result),
        generator.build_tool_span("send_alert", write_arguments, "sent"),
    ]
