"""Test that the `formats` benchmark measures inputs that are read in full."""

import json

import pytest
from producer_converters import PRODUCER_ENCODERS
from traces import write_trace

from otel_agent_diff import Policy, diff


@pytest.mark.parametrize("format_name", PRODUCER_ENCODERS)
def test_converted_run_has_same_tool_calls(format_name, tmp_path):
    original_path, converted_path = write_trace(tmp_path / "original.jsonl", 7, seed=1), tmp_path / "converted.json"
    requests = [json.loads(line) for line in original_path.read_text().splitlines()]
    converted_path.write_bytes(PRODUCER_ENCODERS[format_name](requests))
    result = diff(original_path, converted_path, policy=Policy())
    assert result.verdict == "pass"
    assert [difference for difference in result.differences if difference.kind == "tool"] == []
