"""Which baselines each update mode writes and removes."""

from pathlib import Path

import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff import InputError, Policy
from otel_agent_diff.baselines.update import UpdateMode, plan_baseline_update, validate_baseline
from otel_agent_diff.values.hashing import Hasher

FIRST_PATH, SECOND_PATH = Path("pay.json"), Path("pay.2.json")


def build_payment_card(amount, content="none"):
    return build_trace(make_call("pay", {"amount": amount})).build_card(content)


@pytest.mark.parametrize(
    ("mode", "amount", "expected_new_count", "expected_stale_paths"),
    [
        (UpdateMode.ADD, 1, 0, []),
        (UpdateMode.ADD, 3, 1, []),
        (UpdateMode.REPLACE_UNMATCHED, 1, 0, [SECOND_PATH]),
        (UpdateMode.REPLACE_UNMATCHED, 3, 1, [FIRST_PATH, SECOND_PATH]),
        (UpdateMode.REPLACE_ON_MISMATCH, 1, 0, []),
        (UpdateMode.REPLACE_ON_MISMATCH, 3, 1, [FIRST_PATH, SECOND_PATH]),
    ],
)
def test_plan_removes_baselines_by_mode(mode, amount, expected_new_count, expected_stale_paths):
    stored = {SECOND_PATH: build_payment_card(2), FIRST_PATH: build_payment_card(1)}
    update = plan_baseline_update([build_payment_card(amount)], stored, mode, Policy(), Hasher())
    assert len(update.new_cards) == expected_new_count
    assert update.stale_paths == expected_stale_paths
    assert update.retained_count == 2 - len(expected_stale_paths)


@pytest.mark.parametrize("is_readable", [False, True], ids=["unreadable", "other content level"])
def test_plan_replaces_all_baselines_when_one_is_not_reusable(is_readable):
    run = build_payment_card(1)
    stored = {FIRST_PATH: run, SECOND_PATH: build_payment_card(2, "tools") if is_readable else None}
    update = plan_baseline_update([run], stored, UpdateMode.REPLACE_ON_MISMATCH, Policy(), Hasher())
    assert update.new_cards == [run]
    assert update.stale_paths == [FIRST_PATH, SECOND_PATH]


def test_validate_rejects_unfinished_run():
    trace = build_trace(make_call("pay"))
    trace.spans[0]["endTimeUnixNano"] = "0"
    with pytest.raises(InputError, match="run 1 cannot be a baseline: it is unfinished"):
        validate_baseline("run 1", trace.build_card(), Policy(), Hasher())
