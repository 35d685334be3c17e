from trace_builder import build_trace, make_call

from otel_agent_diff.service.forwarder import BaselineEvaluator
from otel_agent_diff.values.hashing import Hasher


def test_verdict_follows_policy(tmp_path):
    baseline_path = build_trace(make_call("get_a"), make_call("refund")).write_otlp(tmp_path / "base.jsonl")
    (policy_path := tmp_path / "policy.toml").write_text('gate = "effects"')
    card = build_trace(make_call("refund"), seed=1).build_stored_card()

    def get_verdict(policy):
        evaluator = BaselineEvaluator(str(baseline_path), policy, Hasher())
        return evaluator.build_verdict_attributes(card)["otel_agent_diff.verdict"]

    assert get_verdict(None) == "fail"
    assert get_verdict(str(policy_path)) == "pass"
