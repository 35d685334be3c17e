import pytest
from trace_builder import build_trace, make_call
from worktree.trees import needs_git, run_git, write_files

from otel_agent_diff import Policy, diff
from otel_agent_diff.policy.patterns import matches_file

PATHS = ["a.log", "audit.log", "out/audit.log", "out/x/é", "src/out", "src/audit.log", "#a", "!b", "{a,b}"]


@needs_git
@pytest.mark.parametrize(
    "patterns",
    [
        ["*.log", "!audit.log"],
        ["!audit.log", "*.log"],
        ["out/"],
        ["out", "!audit.log"],
        ["out/*", "!out/audit.log"],
        ["*", "!*/", "!*.log"],
        ["/audit.log", "**/x/é"],
        ["#a", r"\!b", "{a,b}", "[", ""],
    ],
    ids=" ".join,
)
def test_matches_file_agrees_with_git(tmp_path, patterns):
    write_files(tmp_path, dict.fromkeys(PATHS, "") | {".gitignore": "\n".join(patterns)})
    run_git(tmp_path, "init")
    ignored = (
        run_git(tmp_path, "ls-files", "-z", "--others", "--ignored", "--exclude-from=.gitignore").decode().split("\0")
    )
    assert {path for path in PATHS if matches_file(path, patterns)} == set(ignored) & set(PATHS)


@pytest.mark.parametrize(
    ("patterns", "verdict", "unmatched_rule"),
    [
        (("*.log", "!audit.log"), "fail", None),
        (("*.log", "!other.log"), "pass", '"!other.log"'),
        (("out/", "!audit.log"), "pass", '"!audit.log"'),
    ],
)
def test_negated_pattern_includes_file_or_is_reported_unmatched(patterns, verdict, unmatched_rule):
    baseline, candidate = (
        build_trace(make_call("get_a")).add_file_changes(**{"out/audit.log": digest}).build_card()
        for digest in ("aa", "bb")
    )
    result = diff(baseline, candidate, policy=Policy(ignore_files=patterns))
    expected_notes = (
        [f"these rules of the policy match nothing here: {unmatched_rule} of ignore_files"] if unmatched_rule else []
    )
    assert result.verdict == verdict
    assert result.notes == expected_notes
