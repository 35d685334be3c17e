"""Seeded property tests: the diff reports the injected edits and nothing else."""

import random
from dataclasses import replace

import pytest
from trace_builder import START_SECONDS, build_trace, format_timestamp, make_call, make_uuid

from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.values.hashing import Hasher

TOOLS = ["get_order", "search_docs", "update_row", "run_job", "refund", "fetch_page", "notify"]
EDITS = ["arguments", "result", "added", "removed", "moved"]


def diff_cards(baseline, candidate):
    return compare_cards(baseline, candidate, Policy(), Hasher())


def generate_calls(rng):
    """Return calls to mixed tools, a loop over one tool, or a loop in which calls repeat exactly."""
    shape = rng.choice(["mixed", "loop", "repeats"])
    tools = TOOLS if shape == "mixed" else [rng.choice(TOOLS)]
    numbers = [rng.randrange(3) if shape == "repeats" else number for number in range(rng.randint(4, 16))]
    return [
        make_call(rng.choice(tools), {"page": number, "mode": "fast"}, {"rows": 100 + number}) for number in numbers
    ]


def apply_edit(rng, calls, edit, edit_number):
    """Apply `edit` to a call that no earlier edit changed, and return its index. A delay marks edited calls."""
    index = rng.choice([index for index, call in enumerate(calls) if not call.delay_seconds])
    original = calls[index]
    marked = replace(original, delay_seconds=0.001)
    if edit == "arguments":
        calls[index] = replace(marked, arguments=original.arguments | {"page": 1000 + edit_number})
    elif edit == "result":
        calls[index] = replace(marked, result={"rows": 2000 + edit_number})
    elif edit == "added":
        calls.insert(
            index := rng.randint(0, len(calls)), replace(marked, arguments={"page": 3000 + edit_number, "mode": "fast"})
        )
    elif edit == "removed":
        del calls[index]
    else:
        del calls[index]
        calls.insert(rng.choice([target for target in range(len(calls) + 1) if target != index]), marked)
    return index


def to_tuples(calls):
    return [(call.name, call.arguments, call.result) for call in calls]


def assert_rows_match_calls(result, baseline_calls, candidate_calls):
    """Assert that every call is in one row, that each row's classes are correct, and that unmoved rows are in order."""
    assert sorted(row.a for row in result.rows if row.a is not None) == list(range(len(baseline_calls)))
    assert sorted(row.b for row in result.rows if row.b is not None) == list(range(len(candidate_calls)))
    unmoved_indexes = []
    for row in result.rows:
        classes = [] if row.difference is None else result.differences[row.difference].classes
        if None not in (row.a, row.b):
            original, edited = baseline_calls[row.a], candidate_calls[row.b]
            assert original.name == edited.name
            assert ("arguments" in classes) == (original.arguments != edited.arguments)
            assert ("result" in classes) == (original.result != edited.result)
            if "moved" not in classes:
                unmoved_indexes.append(row.b)
    assert unmoved_indexes == sorted(unmoved_indexes)


@pytest.mark.parametrize("edit", EDITS)
def test_single_edit_is_one_difference_at_its_index(edit):
    rng = random.Random(edit)
    edit_count = 0
    while edit_count < 400:
        baseline_calls = generate_calls(rng)
        candidate_calls = list(baseline_calls)
        index = apply_edit(rng, candidate_calls, edit, 0)
        if to_tuples(baseline_calls) == to_tuples(candidate_calls):
            continue
        edit_count += 1
        cards = [
            builder.build_card("none" if edit_count % 2 else "all")
            for builder in (build_trace(*baseline_calls), build_trace(*candidate_calls, seed=edit_count))
        ]
        result = diff_cards(*cards)
        assert [difference.classes for difference in result.differences] == [[edit]]
        assert result.verdict == ("pass" if edit == "result" else "fail")
        assert_rows_match_calls(result, baseline_calls, candidate_calls)
        if edit in ("arguments", "result", "added"):
            assert result.first.b == index
        elif edit == "removed":  # Any of several equal adjacent calls may be reported.
            assert to_tuples(baseline_calls[: result.first.a] + baseline_calls[result.first.a + 1 :]) == to_tuples(
                candidate_calls
            )


def test_multiple_edits_bound_difference_count():
    rng = random.Random(1)
    for _ in range(600):
        baseline_calls = generate_calls(rng)
        candidate_calls = list(baseline_calls)
        edits = rng.choices(EDITS, k=rng.randint(2, 3))
        for edit_number, edit in enumerate(edits):
            apply_edit(rng, candidate_calls, edit, edit_number)
        result = diff_cards(build_trace(*baseline_calls).build_card(), build_trace(*candidate_calls).build_card())
        assert_rows_match_calls(result, baseline_calls, candidate_calls)
        # Finding the fewest moves among steps that repeat exactly is NP-hard.
        has_repeats = len({call.arguments["page"] for call in baseline_calls}) < len(baseline_calls)
        assert len(result.differences) <= len(edits) + (has_repeats and "moved" in edits)


def build_concurrent_trace(rng, seed, start):
    """Build a trace with parallel reads, sub-agents, and run-specific ids and timestamps."""
    turns = []
    for number in range(rng.randint(1, 6)):
        job_id, now = make_uuid((seed, number)), format_timestamp(start)
        reads = [
            make_call("get_page", {"page": page}, {"etag": make_uuid((seed, "page", page)), "text": page})
            for page in range(3)
        ]
        turns += rng.choice(
            [
                [random.Random(seed).sample(reads, 3)],
                [
                    make_call("create_job", {"n": number}, {"id": job_id, "at": now}),
                    make_call("run_job", {"url": f"/jobs/{job_id}"}),
                ],
                [[make_call("research", {"topic": topic}, turns=tuple(reads[topic:])) for topic in range(2)]],
                [make_call("charge", {"idempotency_key": job_id, "time": start})],
            ]
        )
    return build_trace(*turns, seed=seed, start=start)


def test_diff_is_invariant_to_span_order_ids_and_clock():
    for seed in range(150):
        baseline, candidate = (
            build_concurrent_trace(random.Random(seed), 0, START_SECONDS),
            build_concurrent_trace(random.Random(seed), seed + 1, START_SECONDS + seed * 9_973),
        )
        candidate.rng.shuffle(candidate.spans)
        for cards in (
            (baseline.build_card(), candidate.build_card()),
            (baseline.build_stored_card(), candidate.build_card()),
            (baseline.build_card(), baseline.build_stored_card()),
        ):
            result = diff_cards(*cards)
            assert result.verdict == "pass"
            assert result.differences == []
            assert result.aligner == "key"


@pytest.mark.parametrize("shape", ["distinct", "identical", "alternating"])
def test_edits_are_found_above_lcs_cell_limit(shape):
    page = {"distinct": lambda number: number, "identical": lambda number: 0, "alternating": lambda number: number % 2}[
        shape
    ]
    baseline_calls = [make_call("update_row", {"page": page(number)}) for number in range(2_500)]
    candidate_calls = list(baseline_calls)
    candidate_calls[2_490] = make_call("update_row", {"page": -1})
    candidate_calls.insert(1_200, make_call("notify"))
    candidate_calls.insert(5, make_call("update_row", {"page": -2}))
    result = diff_cards(
        build_trace(*baseline_calls).build_card("none"), build_trace(*candidate_calls).build_card("none")
    )
    assert sorted(difference.b for difference in result.differences) == [5, 1_201, 2_492]


def test_gap_is_split_above_cell_limit():
    baseline_calls = [make_call("update_row", {"page": number}) for number in range(300)]
    candidate_calls = [make_call("update_row", {"page": -number}) for number in range(1, 321)]
    result = diff_cards(build_trace(*baseline_calls).build_card(), build_trace(*candidate_calls).build_card())
    assert result.aligner == "anchored"
    assert len(result.differences) == 320
    assert_rows_match_calls(result, baseline_calls, candidate_calls)
