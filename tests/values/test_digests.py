import json
import random

import pytest

from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.parsing import parse_value
from otel_agent_diff.values.tool_names import is_read_tool


def digest_result(raw):
    return Digester(Hasher()).digest_result(raw, 0, 0)


@pytest.mark.parametrize(
    "raw",
    [
        '{"b": [true, null], "a": 499.0}',
        "{'a': 499, 'b': [True, None]}",
        '{"a": 499, "b": "[true, null]"}',
        {"result": {"a": 499, "b": [True, None]}},
        {"content": [{"type": "text", "text": '{"a": 499, "b": [true, null]}'}]},
    ],
)
def test_result_digest_ignores_serialization_and_envelopes(raw):
    assert digest_result(raw).fields == digest_result('{"a":499,"b":[true,null]}').fields


def test_repr_parses_like_json():
    rng = random.Random(1)
    fragments = ["True", "None", "'", '"', "\\", ", ", ": ", "é", "\n", "a", "{"]
    for _ in range(1000):
        texts = ["".join(rng.choices(fragments, k=rng.randrange(3))) for _ in range(3)]
        data = {texts[0]: [texts[1], True, None, -1.5], "k": {"x": texts[2], "y": False}}
        assert parse_value(repr(data)) == parse_value(json.dumps(data)) == (data, False)


def test_reordered_list_shares_only_unordered_digest():
    baseline, candidate = digest_result("[1, 2]"), digest_result("[2, 1]")
    assert baseline.fields != candidate.fields
    assert baseline.unordered_digest == candidate.unordered_digest


@pytest.mark.parametrize("duration", ["1.2s", "30 ms", "2 seconds", "15 milliseconds", "1m 3s"])
def test_result_digest_masks_duration(duration):
    assert digest_result(f"passed in {duration}").fields == digest_result("passed in 9s").fields


@pytest.mark.parametrize("raw", ['{"isError": true}', '{"error": "no"}', '{"exit_code": 1}', "Error: no"])
def test_result_digest_records_failure(raw):
    assert digest_result(raw).failure


@pytest.mark.parametrize("raw", ['{"error": null}', '{"exit_code": 0}', "no error found"])
def test_result_digest_has_no_failure_without_error_value(raw):
    assert digest_result(raw).failure is None


def test_is_read_tool_requires_read_verb_and_no_write_verb():
    assert all(map(is_read_tool, ["web_search", "helm_list_releases", "getOrder"]))
    assert not any(map(is_read_tool, ["get_or_create_user", "mark_read", "open", "query", "check"]))
