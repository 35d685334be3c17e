"""The JSON keys of state format 1. A key may be added, with a default, but never renamed or removed."""

import json

import msgspec
import pytest

from otel_agent_diff.service.state.format_v1 import StoredEntry, restore_trace

RELEASED_KEYS = [
    "place logged_in observations dropped_attributes is_lost refused",
    "trace_id span_id parent_id start end failed remote_parent",
    "ModelTurn CallRun Agent TurnDetails FileChanges Log Case",
    "place model response_id prompt toolset input output finish usage problem conversation scope writer",
    "definitions read_only",
    "prompt user answers answered opens",
    "call_id name result",
    "call_id name arguments",
    "text requests answers finish cut is_structured",
    "input_tokens output_tokens cost cached_tokens",
    "ending error is_bare_status",
    "place kind name call_id arguments result problem read_only target may_lack_name conversation writer",
    "place name summary is_workflow",
    "turn is_one_message",
    "place root changes only_opens",
    "path change sha256 size",
    "place logger level template message error",
    "place name failed",
    "fields volatile marks unordered cut failure content",
    "sha256 length field without_durations marks content",
]


@pytest.mark.parametrize("released_keys", RELEASED_KEYS)
def test_state_record_keeps_released_keys(released_keys):
    definitions = msgspec.json.schema(StoredEntry)["$defs"]
    assert any(
        set(released_keys.split()) <= set(definition.get("properties", {})) for definition in definitions.values()
    )


def test_restore_counts_unknown_observation_tag_as_lost():
    line = json.dumps({"logged_in": "01", "observations": [{"FutureObservation": {}}]}).encode()
    assert restore_trace("ab", [[line]]).lost_count == 1
