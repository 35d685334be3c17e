"""Recognize common patterns of differences, such as retries and loops. A finding never affects the verdict."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, takewhile

from otel_agent_diff.card.model import Step
from otel_agent_diff.card.ordering import is_read_only_step
from otel_agent_diff.compare.alignment.signatures import Signatures
from otel_agent_diff.compare.causes import is_retried
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.matching import StepMatching
from otel_agent_diff.compare.model import AlignmentRow, Difference, Finding
from otel_agent_diff.values.classification import split_words

_MIN_LOOP_LENGTH = 3
_FILE_WORDS = frozenset({"file", "files", "filename", "filepath", "path", "patch"})


def find_patterns(differences: list[Difference], matching: StepMatching) -> list[Finding]:
    """Return the findings in `differences`, which are the differing steps and files of `matching`."""
    added_indexes = [
        difference.b
        for difference in differences
        if difference.kind != "file" and difference.a is None and difference.b is not None
    ]
    return [
        *(delta.violation for delta in matching.comparison.deltas if delta.violation),
        *(_find_retries_and_loops(added_indexes, *matching.signatures) if added_indexes else ()),
        *_find_replacements(matching.alignment.rows, matching.baseline.steps, matching.candidate.steps),
        *_find_unused_drift(differences),
        *_find_file_patterns(differences, matching.candidate),
    ]


def _find_retries_and_loops(added_indexes: list[int], baseline: Signatures, candidate: Signatures) -> Iterator[Finding]:
    steps = candidate.run.steps
    for name, count in Counter(
        steps[index].name for index in added_indexes if is_retried(index, candidate.run)
    ).items():
        yield Finding("retry", f"{name} failed {_format_count(count)} and was retried")
    baseline_counts, candidate_counts = Counter(baseline.call), Counter(candidate.call)
    added_calls = {
        candidate.call[index]: steps[index].name for index in added_indexes if steps[index].arguments is not None
    }
    for call, name in added_calls.items():
        if candidate_counts[call] >= max(_MIN_LOOP_LENGTH, baseline_counts[call] + 2):
            comparison = f"against {_format_count(baseline_counts[call])}" if baseline_counts[call] else "and never"
            frequency = f"{_format_count(candidate_counts[call])} with the same arguments"
            yield Finding("loop", f"{name} was called {frequency}, {comparison} in the baseline")


def _find_replacements(rows: list[AlignmentRow], baseline: list[Step], candidate: list[Step]) -> Iterator[Finding]:
    """Yield a finding for each removed step that is followed by exactly one added step of another tool."""
    replacements: dict[tuple[str, str], None] = {}
    for is_paired, group in groupby(rows, lambda row: row.is_paired):
        match [] if is_paired else list(group):
            case [AlignmentRow(a=int(removed)), AlignmentRow(b=int(added))] if (
                baseline[removed].name != candidate[added].name
            ):
                replacements[baseline[removed].name, candidate[added].name] = None
    for removed_name, added_name in replacements:
        yield Finding("replacement", f"{added_name} was called in place of {removed_name}")


def _find_unused_drift(differences: list[Difference]) -> Iterator[Finding]:
    """Yield a finding for each tool whose changed result is followed by no changed call."""
    trailing = list(
        takewhile(lambda difference: difference.kind != "file" and difference.is_result_only, reversed(differences))
    )
    for name in dict.fromkeys(difference.name for difference in reversed(trailing)):
        yield Finding("ignored-drift", f"the result of {name} changed, and no call after it did")


def _find_file_patterns(differences: list[Difference], candidate: IndexedRun) -> Iterator[Finding]:
    if not candidate.card.files_recorded:
        return
    unchanged_paths = [
        difference.name for difference in differences if difference.kind == "file" and difference.b is None
    ]
    if unchanged_paths and candidate.card.outcome == "ok":
        suffix = f" and {len(unchanged_paths) - 1} more" if len(unchanged_paths) > 1 else ""
        message = f"the run reported success, but did not change {unchanged_paths[0]}{suffix}, as the baseline did"
        yield Finding("success-without-change", message)
    writes = [step for step in candidate.steps if step.kind == "tool" and not is_read_only_step(step)]
    if not candidate.card.files:
        for name in dict.fromkeys(step.name for step in writes if step.ok and _refers_to_files(step)):
            yield Finding("idle-write", f"{name} succeeded, but no file changed")
    elif not writes:
        yield Finding("unexplained-files", "files changed, but the run called no tool that writes")


def _refers_to_files(step: Step) -> bool:
    return not _FILE_WORDS.isdisjoint(split_words(" ".join([step.name, *(step.arguments or ())])))


def _format_count(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
