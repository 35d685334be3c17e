"""A cached digest and a column that is digested at once must each equal the direct result."""

import json
import random

import pytest

from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.scalars import digest_plain_numbers, digest_plain_strings

NOW_NS = 1_800_000_000 * 10**9
WORDS = [
    *("order", "42", "The", "is", "to", "\n", " ", "", "é", "5 ms", "pwd=x1", "identified by 'x'", "<credential>"),
    *("2027-01-15", "08:00", "1800000000", "a1b2c3d4e5f6a7b8", "/tmp/tmpx7k2q9zw", "[truncated]", "/srv/tree", "\0"),
]


@pytest.mark.parametrize("keep_values", [False, True])
@pytest.mark.parametrize(
    "arguments",
    [
        {"order_id": "ord-1", "amount": 5},
        {"password": "hunter2", "name": "a b"},
        {"settings": '{"b": 1, "a": 2}', "id": 1},
        {"command": "ls", "args": ["-l"]},
        {"note": "***", "id": 1},
    ],
)
def test_an_execution_has_the_same_digest_after_its_request(arguments, keep_values):
    digester = Digester(Hasher(), keep_values)
    digester.digest_arguments(arguments, 0, 0, "run_shell")
    expected = Digester(Hasher(), keep_values).digest_arguments(json.dumps(arguments), 0, 0, "run_shell")
    for _ in range(2):
        assert repr(digester.digest_arguments(json.dumps(arguments), 0, 0, "run_shell")) == repr(expected)


def test_a_timestamp_is_classified_again_for_each_span():
    digester, result = Digester(Hasher()), '{"time": 1800000000}'
    evidence = [
        digester.digest_result(result, time_ns, time_ns).dynamic_values[0][2] for time_ns in (NOW_NS, 0, NOW_NS)
    ]
    assert evidence == ["now-s", "", "now-s"]


def test_a_change_to_one_digest_does_not_affect_the_next():
    digester = Digester(Hasher())
    for _ in range(3):
        digest = digester.digest_result("some text", 0, 0)
        assert not digest.is_text_truncated
        digest.is_text_truncated = True


def test_a_plain_column_has_the_fields_of_its_values():
    rng, digester, plain_count = random.Random(0), Digester(Hasher(b"key")), 0
    digester.set_worktree_roots(["/srv/tree"])
    for _ in range(3000):
        texts = [rng.choice(["", " "]).join(rng.choices(WORDS, k=rng.randint(1, 3))) for _ in range(2)]
        numbers, is_identifier = rng.sample([0, 1, 1.0, -2.5, 1e20, 999_999_999, 1_800_000_000], 2), rng.random() < 0.5
        fields = digest_plain_strings(texts, is_identifier, digester.hasher, digester.mask_text)
        plain_count += bool(fields)
        for value, field in (fields | digest_plain_numbers(numbers, is_identifier, digester.hasher)).items():
            assert digester.digest_scalar(value, is_identifier)[:2] == (field, None), value
    assert plain_count > 100
