"""Long values are processed in parts, so that the processor's worker can release the GIL. Results do not change."""

import json
import random
from contextvars import copy_context

import pytest

from otel_agent_diff.values import parsing, yielding
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher

WORDS = [
    *("The order is", "42", "\n", "\n", " ", "", "é", "5", "ms", "pwd=x1", "password:", "identified by 'x'", "\n  "),
    *("2027-01-15", "08:00", "1800000000", "a1b2c3d4e5f6a7b8", "/tmp/tmpx7k2q9zw", "mysql", "-px1", "a://b:c@d"),
]


def call_with_hook(hook, function, *arguments):
    context = copy_context()
    context.run(yielding.gil_release_hook.set, hook)
    return context.run(function, *arguments)


@pytest.mark.parametrize(
    "text",
    [json.dumps({"rows": [{"status": "open"}] * 10_000}), "The order 7 was sent to the customer.\n" * 10_000],
    ids=["rows", "lines"],
)
def test_the_hook_is_called_while_a_large_result_is_digested(text):
    calls = []
    call_with_hook(lambda: calls.append(None), Digester(Hasher()).digest_result, text, 0, 0)
    assert len(calls) >= 80


def test_a_text_has_the_same_digest_in_slices(monkeypatch):
    rng = random.Random(0)
    texts = [rng.choice(["", " "]).join(rng.choices(WORDS, k=12)) for _ in range(2000)]
    expected = [Digester(Hasher()).digest_text(text, 0, 0) for text in texts]
    monkeypatch.setattr(yielding, "SLICE_LENGTH", 1)
    assert [Digester(Hasher()).digest_text(text, 0, 0) for text in texts] == expected


def generate_data(rng, depth=0):
    if depth > 4 or rng.random() < 0.3:
        return rng.choice([*WORDS, 1, 2**70, 0.5, None, True, float("nan"), "\ud83d"])
    children = [generate_data(rng, depth + 1) for _ in range(rng.randrange(4))]
    return rng.choice([children, dict(zip(rng.sample(WORDS, 4), children, strict=False))])


def test_decoding_in_parts_gives_the_same_data(monkeypatch):
    monkeypatch.setattr(parsing, "SLICE_LENGTH", 4)
    monkeypatch.setattr(parsing, "_ITEMS_PER_PART", 2)
    rng = random.Random(0)
    for _ in range(2000):
        text = json.dumps(generate_data(rng), ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        text = rng.choice([text, text, text[:-1], json.dumps(text)])
        assert repr(call_with_hook(lambda: None, parsing.parse_value, text)) == repr(parsing.parse_value(text)), text
