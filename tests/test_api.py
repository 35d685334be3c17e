"""The inputs and options of `diff`."""

import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff import Diff, InputError, diff


def test_diff_accepts_path_string_or_card(tmp_path):
    path = build_trace(make_call("pay", {"amount": 1})).write_otlp(tmp_path / "baseline.json")
    assert diff(path, str(path)).verdict == "pass"
    result = diff(path, build_trace(make_call("pay", {"amount": 2})).build_stored_card())
    assert isinstance(result, Diff)
    assert result.verdict == "fail"
    assert result.first.paths == ["amount"]
    assert result.deltas.steps.change == 0


def test_diff_fails_on_wording_only_with_fail_on():
    baseline, candidate = (build_trace(make_call("pay"), reply=reply).build_card() for reply in ("Done.", "Paid."))
    assert diff(baseline, candidate).verdict == "pass"
    assert diff(baseline, candidate, fail_on=["wording"]).verdict == "fail"


def test_diff_rejects_unknown_content_level():
    card = build_trace(make_call("pay")).build_card()
    with pytest.raises(InputError, match="content='off' is not a content level"):
        diff(card, card, content="off")
