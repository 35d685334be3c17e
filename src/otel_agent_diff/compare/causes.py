"""Order the differing steps, and group them into causes and their consequences.

A step is a consequence only if a value that changed in an earlier result changed in the same way in its arguments.
"""

import re
from collections.abc import Iterable, Iterator, Set
from itertools import product

from msgspec import UNSET

from otel_agent_diff.card.model import Step
from otel_agent_diff.card.ordering import is_read_only_step
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import AlignmentRow, Cause, Difference, FieldChange, StepDelta
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.compare.steps import StepComparison
from otel_agent_diff.compare.values import DifferenceBuilder
from otel_agent_diff.telemetry import CLOCK_TOLERANCE_NS
from otel_agent_diff.values.tokens import (
    UNLINKABLE_CLASSES,
    get_last_key,
    get_token_class,
    get_token_digest,
    split_tokens,
)

# A baseline value and the candidate value that replaced it: two digests, or two words of a text.
_Substitution = tuple[str, str]

_WORD_PATTERN = r"\w+(?:[.@-]\w+)*"
_GROUPED_NUMBER_PATTERN = r"(?<![\w.,])\d{1,3}(?:,\d{3})+(?!\d)"
_UNLINKABLE_WORDS = frozenset({"true", "false", "null", "none"})
_MAX_WORDS = 50_000
_MAX_SUBSTITUTIONS_PER_BLOCK = 400
_RESPONSE_CLASSES = frozenset({"result", "order", "outcome"})  # Differences in what a call returned.
_RETRY_WINDOW_STEPS = 8


def build_step_differences(
    comparison: StepComparison, baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules
) -> list[Difference]:
    """Return the differing steps in run order, and set `difference` on their rows."""
    builder = DifferenceBuilder(baseline, candidate, rules)
    has_changed_arguments = any(delta.argument_paths for delta in comparison.deltas)
    deltas = [delta for delta in comparison.deltas if delta.classes or has_changed_arguments]
    for delta in deltas:
        if not delta.classes:
            delta.result_paths += builder.find_changed_duration_paths(delta.row.pair)
    differences = {delta: builder.build_difference(delta) for delta in _sort_in_run_order(deltas, baseline, candidate)}
    used_fields: set[tuple[int | None, str]] = set()
    sources = _find_sources(differences, baseline, candidate)
    for source in {source for step_sources in sources.values() for source in step_sources}:
        if source.result_paths and {"result", "order"}.isdisjoint(source.classes):
            # A volatile field is not noise once a later call has used it.
            source.classes.append("result")
            differences[source] = builder.build_difference(source)
            used_fields.update((source.row.a, get_last_key(path)) for path in source.result_paths)
    if used_fields:
        comparison.ignored = [ignored for ignored in comparison.ignored if (ignored.a, ignored.path) not in used_fields]
    indexes = {delta: index for index, delta in enumerate(delta for delta in differences if delta.classes)}
    for delta, index in indexes.items():
        delta.row.difference = index
        differences[delta].sources = sorted(indexes[source] for source in sources.get(delta, ()))
    return [differences[delta] for delta in indexes]


def find_causes(differences: list[Difference], baseline: IndexedRun, candidate: IndexedRun) -> list[Cause]:
    """Group `differences` into causes. A consequence of several causes is listed under the earliest."""
    dependents: dict[int, list[int]] = {}
    for index, difference in enumerate(differences):
        for source in difference.sources:
            dependents.setdefault(source, []).append(index)
    steps = [difference for difference in differences if difference.kind != "file"]
    baseline_parents = {baseline.steps[step.a].parent for step in steps if step.a is not None} - {None}
    candidate_parents = {candidate.steps[step.b].parent for step in steps if step.b is not None} - {None}
    causes = []
    visited: set[int] = set()
    for index, difference in enumerate(differences):
        if (difference.sources and index) or index in visited:
            continue
        consequences = [differences[dependent] for dependent in _find_reachable(index, dependents, visited)]
        # A sub-agent's changed result only repeats the differences in its steps.
        is_redundant = (
            difference.kind != "file"
            and (difference.a in baseline_parents or difference.b in candidate_parents)
            and not difference.gates
            and _RESPONSE_CLASSES.issuperset(difference.classes)
        )
        if consequences or not index or not is_redundant:
            riskiest = max(consequences, key=lambda consequence: _rank_risk(consequence, candidate), default=None)
            causes.append(Cause(difference, consequences, riskiest))
    return causes


def assign_origins(
    causes: list[Cause], baseline: IndexedRun, candidate: IndexedRun, is_same_configuration: bool | None
) -> None:
    """Set `origin` on the source of each cause. `is_same_configuration` is None if a run did not record it.

    Only the first cause can be attributed to the model, because after it the model's inputs differ.
    """
    for index, cause in enumerate(causes):
        source = cause.source
        if source.kind == "file":
            source.origin = None if index else "environment"
        elif _RESPONSE_CLASSES.issuperset(source.classes) or _is_failed_attempt(source, baseline, candidate):
            source.origin = "environment"
        elif is_same_configuration is False or (source.kind == "guardrail" and not source.is_paired):
            # The application runs a guardrail; no model chooses it.
            source.origin = "configuration"
        elif is_same_configuration and not index:
            source.origin = "model"


def find_reconvergence(rows: list[AlignmentRow]) -> AlignmentRow | None:
    """Return the candidate's first row that follows every differing step in both runs."""
    differing_rows = [row for row in rows if row.difference is not None]
    if not differing_rows:
        return None
    last_baseline_index = max((row.a for row in differing_rows if row.a is not None), default=-1)
    last_candidate_index = max((row.b for row in differing_rows if row.b is not None), default=-1)
    later_rows = {
        row.b: row
        for row in rows
        if row.a is not None and row.b is not None and row.a > last_baseline_index and row.b > last_candidate_index
    }
    return later_rows[min(later_rows)] if later_rows else None


def is_retried(index: int, run: IndexedRun) -> bool:
    """Return whether the step at `index` failed and was repeated before any successful write of another turn."""
    step = run.steps[index]
    for later in run.steps[index + 1 : index + 1 + _RETRY_WINDOW_STEPS] if step.ok is False else ():
        if (later.name, later.parent, later.arguments) == (step.name, step.parent, step.arguments):
            return True
        if later.ok and not is_read_only_step(later) and later.turn != step.turn and later.parent != index:
            break
    return False


def _is_failed_attempt(difference: Difference, baseline: IndexedRun, candidate: IndexedRun) -> bool:
    """Return whether `difference` is a retried call that only one run has."""
    return not difference.is_paired and any(
        index is not None and is_retried(index, run)
        for index, run in ((difference.a, baseline), (difference.b, candidate))
    )


def _sort_in_run_order(deltas: list[StepDelta], baseline: IndexedRun, candidate: IndexedRun) -> list[StepDelta]:
    """Move each difference in what a call returned after the differences in that call's descendants."""
    ordered: list[StepDelta] = []
    open_calls: list[tuple[StepDelta, range, range]] = []
    for delta in deltas:
        baseline_index, candidate_index = (-1 if index is None else index for index in (delta.row.a, delta.row.b))
        while open_calls and baseline_index not in open_calls[-1][1] and candidate_index not in open_calls[-1][2]:
            ordered.append(open_calls.pop()[0])
        if _RESPONSE_CLASSES.issuperset(delta.classes):
            open_calls.append(
                (delta, baseline.get_descendants(baseline_index), candidate.get_descendants(candidate_index))
            )
        else:
            ordered.append(delta)
    return ordered + [delta for delta, _, _ in reversed(open_calls)]


def _find_reachable(start: int, dependents: dict[int, list[int]], visited: set[int]) -> list[int]:
    """Return the sorted indexes that are reachable from `start` and not in `visited`, and add them to it."""
    visited.add(start)
    queue = [start]
    for source in queue:
        for index in dependents.get(source, ()):
            if index not in visited:
                visited.add(index)
                queue.append(index)
    return sorted(queue[1:])


def _rank_risk(consequence: Difference, candidate: IndexedRun) -> tuple[bool, bool]:
    """Rank writes above reads, and then calls that did not fail above those that did."""
    step = candidate.steps[consequence.pair.candidate_index]
    return not is_read_only_step(step), step.ok is not False


def _find_sources(
    differences: dict[StepDelta, Difference], baseline: IndexedRun, candidate: IndexedRun
) -> dict[StepDelta, list[StepDelta]]:
    """Map each step whose arguments changed to the earliest steps whose results have the same substitutions."""
    step_pairs = {
        delta: (baseline.steps[delta.row.a], candidate.steps[delta.row.b])
        for delta in differences
        if delta.row.a is not None and delta.row.b is not None
    }
    if len(step_pairs) < 2 or not any(delta.argument_paths for delta in step_pairs):
        return {}
    earliest_sources: dict[_Substitution, StepDelta] = {}
    for delta, (baseline_step, candidate_step) in sorted(step_pairs.items(), key=lambda item: item[1][0].end_us):
        if baseline_step.result and candidate_step.result:
            for substitution in (
                *_find_digest_substitutions(delta.result_paths, baseline_step.result.used, candidate_step.result.used),
                *_find_text_substitutions(differences[delta].changes, "result"),
            ):
                earliest_sources.setdefault(substitution, delta)
    sources: dict[StepDelta, list[StepDelta]] = {}
    for delta, steps in step_pairs.items() if earliest_sources else ():
        substitutions = (
            *_find_digest_substitutions(delta.argument_paths, steps[0].arguments or {}, steps[1].arguments or {}),
            *_find_text_substitutions(differences[delta].changes, "arguments"),
        )
        if step_sources := [
            source
            for substitution in substitutions
            if (source := earliest_sources.get(substitution)) and all(map(_can_depend_on, steps, step_pairs[source]))
        ]:
            sources[delta] = list(dict.fromkeys(step_sources))
    return sources


def _can_depend_on(step: Step, source: Step) -> bool:
    """Return whether the result of `source` was available when `step` was requested."""
    is_same_turn = step.requested and source.requested and step.turn == source.turn
    has_ended = source.end_us - CLOCK_TOLERANCE_NS // 1000 <= step.start_us and source.start_us <= step.start_us
    return has_ended and not is_same_turn and step is not source


def _find_digest_substitutions(
    paths: Iterable[str], baseline_fields: dict[str, str], candidate_fields: dict[str, str]
) -> Iterator[_Substitution]:
    for path in paths:
        baseline, candidate = (
            [
                get_token_digest(token)
                for token in split_tokens(fields.get(path, ""))
                if get_token_class(token) not in UNLINKABLE_CLASSES
            ]
            for fields in (baseline_fields, candidate_fields)
        )
        yield from _build_substitutions(set(baseline).difference(candidate), set(candidate).difference(baseline))
        if len(baseline) == len(candidate):
            yield from (pair for pair in zip(baseline, candidate, strict=True) if pair[0] != pair[1])


def _find_text_substitutions(changes: list[FieldChange], part: str) -> Iterator[_Substitution]:
    for change in changes:
        if change.part != part or change.a is UNSET or change.b is UNSET:
            continue
        texts = str(change.a), str(change.b)
        lines = texts[0].splitlines(), texts[1].splitlines()
        is_reordered = sorted(lines[0]) == sorted(lines[1])  # Then compare the lines by index.
        for baseline, candidate in zip(*lines, strict=True) if is_reordered else [texts]:
            yield from _find_word_substitutions(_split_normalized_words(baseline), _split_normalized_words(candidate))


def _find_word_substitutions(baseline: list[str], candidate: list[str]) -> Iterator[_Substitution]:
    if len(baseline) <= 1 or len(candidate) <= 1:
        yield from _build_substitutions(set(baseline).difference(candidate), set(candidate).difference(baseline))
    elif len(baseline) + len(candidate) <= _MAX_WORDS:
        from rapidfuzz.distance import Levenshtein  # Slow to import, and rarely needed.

        baseline_start = candidate_start = 0
        for baseline_end, candidate_end, size in Levenshtein.editops(baseline, candidate).as_matching_blocks():
            yield from _build_substitutions(
                set(baseline[baseline_start:baseline_end]), set(candidate[candidate_start:candidate_end])
            )
            baseline_start, candidate_start = baseline_end + size, candidate_end + size


def _build_substitutions(baseline: Set[str], candidate: Set[str]) -> Iterator[_Substitution]:
    """Yield the unequal pairs in the Cartesian product of `baseline` and `candidate`, unless it is too large."""
    if len(baseline) * len(candidate) <= _MAX_SUBSTITUTIONS_PER_BLOCK:
        yield from (pair for pair in product(sorted(baseline), sorted(candidate)) if pair[0] != pair[1])


def _split_normalized_words(text: str) -> list[str]:
    """Split `text` into words with normalized numbers, so that `1,049.90` in a sentence matches the value 1049.9."""
    if "," in text:
        text = re.sub(_GROUPED_NUMBER_PATTERN, lambda match: match[0].replace(",", ""), text)
    return [
        word.rstrip("0").rstrip(".") if "." in word and word.replace(".", "", 1).isdigit() else word
        for word in re.findall(_WORD_PATTERN, text)
        if word.lower() not in _UNLINKABLE_WORDS
    ]
