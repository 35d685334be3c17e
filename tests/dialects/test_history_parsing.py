"""A turn's input is read without parsing the rest of its history."""

import json
import random

import pytest

from otel_agent_diff.messages import history
from otel_agent_diff.messages.flattened import group_by_index
from otel_agent_diff.messages.providers import parse_message


def build_message(role, index):
    if role == "assistant":
        return {"role": role, "parts": [{"type": "tool_call", "id": f"c{index}", "name": "find", "arguments": "{}"}]}
    if role == "tool":
        return {"role": role, "parts": [{"type": "tool_call_response", "id": f"c{index - 1}", "response": "ok"}]}
    return {"role": role, "parts": [{"type": "text", "content": f"text {index}"}]}


def test_only_system_prompt_and_last_exchange_are_parsed():
    roles = ["system", "user", *["assistant", "tool"] * 5]
    messages, parsed_indexes = list(map(build_message, roles, range(len(roles)))), []

    def parse_item(item):
        parsed_indexes.append(messages.index(item))
        return parse_message(item)

    history.build_input(messages, parse_item)
    assert parsed_indexes == [0, 11, 10]


@pytest.mark.parametrize("options", [{}, {"separators": (",", ":")}, {"sort_keys": True}, {"indent": 1}])
def test_input_equals_that_from_parsing_adjacent_messages(options):
    rng = random.Random(0)
    for _ in range(200):
        roles = rng.choices(["system", "user", "assistant", "tool"], k=rng.randrange(7))
        messages = list(map(build_message, roles, range(len(roles))))
        expected = history.build_input(messages, parse_message, peek_role=lambda _: None)
        assert history.read_input(json.dumps(messages, **options)) == expected


@pytest.mark.parametrize("group_count", [3, 300])
def test_spans_with_equal_flattened_keys_keep_their_own_values(group_count):
    for value in ("first", "second"):
        groups = group_by_index({f"m.{index}.text": value for index in reversed(range(group_count))}, "m.")
        assert list(groups.items()) == [(index, {"text": value}) for index in range(group_count)]
        groups[0].clear()
