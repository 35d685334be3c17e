import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff.baselines.update import UpdateMode, plan_baseline_update
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.suite.cases import compare_with_nearest_baseline
from otel_agent_diff.values.hashing import Hasher


def build_card(user, tool):
    return build_trace(make_call(tool), user=user).build_stored_card()


@pytest.mark.parametrize(
    ("user", "tool", "verdict"),
    [("fraud", "deny", "pass"), ("fraud", "refund", "fail"), ("small", "deny", "fail"), ("other", "refund", "pass")],
)
def test_baselines_with_same_user_messages_take_precedence(user, tool, verdict):
    baselines = [build_card("small", "refund"), build_card("fraud", "deny")]
    assert compare_with_nearest_baseline(baselines, build_card(user, tool), Policy(), Hasher()).verdict == verdict


def test_every_accepted_run_passes():
    runs = [build_card("small", "refund"), build_card("fraud", "refund"), build_card("fraud", "deny")]
    baselines = plan_baseline_update(runs, {}, UpdateMode.ADD, Policy(), Hasher()).new_cards
    assert {compare_with_nearest_baseline(baselines, run, Policy(), Hasher()).verdict for run in runs} == {"pass"}
