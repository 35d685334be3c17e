"""Temporary paths and exit codes in the output of shells and CI runners."""

import random
import string

import pytest

from otel_agent_diff.values.dynamic import mask_dynamic_values
from otel_agent_diff.values.results import unwrap_result


@pytest.mark.parametrize(
    ("baseline_path", "candidate_path"),
    [
        ("/tmp/agent-k3j2h1x9/a.py", "/tmp/agent-abcdwxyz/a.py"),
        ("/tmp/agent-Xk3J2h", "/tmp/agent-QwErTy"),
        ("/runner/_work/_temp/tmpk3j2h1x9", "/runner/_work/_temp/tmpabcdwxyz"),
        ("/tmp/build/tmpk3j2h1x9", "/tmp/build/tmp_kqzwxvb"),
        ("/tmp/tmpk3j2h1x9_repo", "/tmp/tmpabcdwxyz_repo"),
    ],
)
def test_temporary_path_is_masked_when_random(baseline_path, candidate_path):
    assert mask_dynamic_values(baseline_path)[0] == mask_dynamic_values(candidate_path)[0]


@pytest.mark.parametrize(
    ("baseline_path", "candidate_path"),
    [
        ("/tmp/tmp_uploads", "/tmp/tmp_exports"),
        ("/tmp/build-k3j2h1x9", "/tmp/cache-k3j2h1x8"),
        ("/tmp/keep/tmpk3j2h1x9", "/tmp/drop/tmpk3j2h1x8"),
        ("/tmp/db_postgres", "/tmp/db_firstrun"),
        ("/tmp/sales_months.csv", "/tmp/sales_nights.csv"),
        ("/tmp/report_q1fy24", "/tmp/report_q2fy25"),
        ("/tmp/report_q1fy2024", "/tmp/report_q2fy2025"),
        ("/tmp/checkout_3fa9c2d1", "/tmp/checkout_9b1e7f3a"),
        ("/tmp/bench_t3xlarge", "/tmp/bench_m5xlarge"),
        ("/tmp/tmpdatabase", "/tmp/tmpcustomer"),
        ("/tmp/tmp20260101", "/tmp/tmp20260102"),
        ("/tmp/report_2026q1", "/tmp/report_2026q2"),
        ("/tmp/tmpk3j2h1x9/test_refund.py", "/tmp/tmpk3j2h1x8/test_orders.py"),
    ],
)
def test_temporary_path_is_preserved_when_deliberate(baseline_path, candidate_path):
    (masked_baseline, _), (masked_candidate, matches) = (
        mask_dynamic_values(baseline_path),
        mask_dynamic_values(candidate_path),
    )
    assert masked_baseline != masked_candidate or "temp" not in [token_class for token_class, _, _ in matches]


@pytest.mark.parametrize(
    ("prefix", "alphabet", "length", "min_rate"),
    [
        ("tmp", string.ascii_lowercase + string.digits + "_", 8, 0.99),
        ("app_", string.ascii_lowercase + string.digits + "_", 8, 0.7),
        ("app-", string.ascii_letters + string.digits, 6, 0.7),
        ("app.", string.ascii_letters + string.digits, 10, 0.95),
    ],
)
def test_temporary_path_detection_rate_meets_minimum(prefix, alphabet, length, min_rate):
    rng = random.Random(0)
    paths = [f"/tmp/{prefix}{''.join(rng.choices(alphabet, k=length))}" for _ in range(2000)]
    assert sum(mask_dynamic_values(path)[1] == [("temp", path, None)] for path in paths) >= min_rate * len(paths)


@pytest.mark.parametrize("exit_code", [0, 1, -9])
def test_exit_code_determines_failure(exit_code):
    for result in (
        {"return_code": exit_code},
        {"exit_status": exit_code},
        f"Exit code: {exit_code}\nOutput:",
        f"exit status {exit_code}",
    ):
        assert unwrap_result(result)[1] == ("exited" if exit_code else None)


def test_sentence_about_exit_code_is_not_failure():
    assert unwrap_result("Exit code 1 means that a test failed.")[1] is None
