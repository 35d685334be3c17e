import pytest
from trace_builder import build_trace, make_call

READ, SLOW_READ = make_call("get_a"), make_call("get_a", delay_seconds=1)
FAILING_READ = make_call("get_a", error="Timeout")


@pytest.mark.parametrize(
    ("candidate", "fired", "option"),
    [
        (build_trace(READ, FAILING_READ), ["new-errors", "tool-failures", "step-bloat"], {"fail_on": ["errors"]}),
        (build_trace(READ, FAILING_READ), ["new-errors", "tool-failures", "step-bloat"], {"fail_on": ["failures"]}),
        (build_trace(READ, READ), ["step-bloat"], {"step_ratio": 1.5}),
        (build_trace(READ, READ), ["step-bloat"], {"fail_on": ["bloat"], "allow_missing": ["cost"]}),
        (build_trace(SLOW_READ), ["latency-bloat"], {"latency_ratio": 2}),
        (build_trace(SLOW_READ), ["latency-bloat"], {"min_latency_ms": 500}),
    ],
)
def test_signal_gates_only_when_configured(diff, candidate, fired, option):
    result = diff(build_trace(READ), candidate, gate="effects")
    assert result.verdict == "pass"
    assert [signal.name for signal in result.signals] == fired
    assert diff(build_trace(READ), candidate, gate="effects", **option).verdict == "fail"


@pytest.mark.parametrize("option", [{"latency_ratio": 100}, {"min_latency_ms": 2_000}])
def test_bloat_is_not_reported_below_thresholds(diff, option):
    result = diff(build_trace(READ), build_trace(SLOW_READ), **option)
    assert result.verdict == "pass"
    assert result.signals == []


def test_success_lost_fails_effects_gate(diff):
    result = diff(build_trace(READ), build_trace(READ, error="Boom"), gate="effects")
    assert result.verdict == "fail"
    assert result.signals[0].name == "success-lost"


def test_output_drift_uses_token_f1_when_text_is_available(diff, input_kind):
    baseline = build_trace(READ, reply="Your refund is on its way.")
    similar, dissimilar = (
        build_trace(READ, reply="Your refund is now on its way!"),
        build_trace(READ, reply="I cannot help with that."),
    )
    assert [signal.name for signal in diff(baseline, dissimilar).signals] == (
        ["output-drift"] if input_kind == "traces" else []
    )
    verdicts = [diff(baseline, other, fail_on=["drift"]).verdict for other in (baseline, similar, dissimilar)]
    assert verdicts == (["pass", "pass", "fail"] if input_kind == "traces" else ["pass", "incomplete", "incomplete"])
