"""Find the data that the verdict depends on and that is missing, and name the setting that would record it."""

__lazy_modules__ = ["otel_agent_diff.compare.capture_hints", "otel_agent_diff.values.file_digests"]

from collections.abc import Iterator

from msgspec.structs import replace

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.capture_hints import format_capture_hint, format_truncation_hint
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import AlignmentRow, Deltas, Gap
from otel_agent_diff.compare.probes import find_state_gaps, is_needed_by_state_gate
from otel_agent_diff.compare.scores import find_score_gaps
from otel_agent_diff.compare.signals import compute_output_f1, format_name_list
from otel_agent_diff.compare.steps import StepComparison
from otel_agent_diff.ingest.completeness import CompletenessIssue
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.values.file_digests import are_file_digests_comparable

_EXTERNAL_STEPS_REMEDY = "embed sub-agents in `subagent_trajectories`, and join the continuation's steps"
LOST_SPANS_REMEDY = (
    "let the run end and flush the exporter before exit; check that no sampler, filter or full queue drops spans"
)


def find_gaps(cards: dict[str, RunCard], comparison: StepComparison, deltas: Deltas, policy: Policy) -> list[Gap]:
    """Return the gaps of a comparison.

    `cards` maps the name that messages use for each run to its card: the baseline and then the candidate, or one
    card that was compared with itself.
    """
    baseline, candidate = next(iter(cards.values())), next(reversed(cards.values()))
    runs = {label: card for label, card in cards.items() if card.run_id}
    gaps = [*_find_step_gaps(baseline, candidate, comparison, policy), *_find_file_gaps(runs)]
    gaps += _find_file_key_gaps(baseline, candidate)
    if policy.gates_on("drift") and len(runs) == len(cards) and compute_output_f1(baseline, candidate) is None:
        remedy = "compare the traces, or cards made with --content all"
        gaps.append(Gap("wording", "output drift needs the model's text", remedy))
    gaps += _find_fail_on_gaps(runs, deltas, policy)
    for label, card in runs.items():
        gaps += _find_span_gaps(label, card, candidate if card is baseline else baseline)
    if not any(_has_calls(card) or card.offers_tools for card in cards.values()):
        subject = "neither run shows" if len(cards) > 1 else f"{next(iter(cards))} does not show"
        gaps.append(
            Gap("calls", f"{subject} a tool call or a tool definition", format_capture_hint(cards.values(), "calls"))
        )
    else:
        gaps += [
            Gap("calls", f"{label} has neither a readable model reply nor a step", _get_unreadable_run_remedy(card))
            for label, card in runs.items()
            if _is_unreadable(card) and not _has_unrecorded_calls(card)
        ]
    gaps += find_state_gaps(runs, policy)
    gaps += find_score_gaps(baseline, candidate)
    if policy.gate == "state":
        gaps = [gap for gap in gaps if is_needed_by_state_gate(gap, policy)]
    for gap in gaps:
        gap.allowed = gap.missing in policy.allow_missing
    return gaps


def find_possibly_lost_rows(
    rows: list[AlignmentRow], baseline: IndexedRun, candidate: IndexedRun, policy: Policy
) -> list[AlignmentRow]:
    """Return the rows of the steps that one run lacks and may only have failed to record."""
    lost_rows = []
    requires_spans, requires_calls = "spans" not in policy.allow_missing, "calls" not in policy.allow_missing
    for run, other_run in ((baseline, candidate), (candidate, baseline)):
        card = run.card
        # Otherwise only the last steps of an agent can have been lost.
        is_uninstrumented = card.outcome == "ok" and not card.turns and other_run.card.turns and _is_unreadable(card)
        may_lack_calls = _has_unrecorded_calls(card) or is_uninstrumented
        may_lack_any_step = (requires_spans and card.dropped) or (requires_calls and may_lack_calls)
        if not may_lack_any_step and not (
            requires_spans and (card.unfinished or _has_new_orphans(card, other_run.card))
        ):
            continue
        continued_parents: set[int | None] = set()
        lost_names = set()
        for row in reversed(rows):
            index, other_index = (row.a, row.b) if run is baseline else (row.b, row.a)
            if other_index is not None and index is not None:
                continued_parents.add(other_run.steps[other_index].parent)
            elif other_index is not None and (
                may_lack_any_step or other_run.steps[other_index].parent not in continued_parents
            ):
                lost_rows.append(row)
                lost_names.add(other_run.steps[other_index].name)
        if card.orphans:  # If an agent's span is lost, its steps appear under another parent.
            unpaired = ((row, row.a if run is baseline else row.b) for row in rows if not row.is_paired)
            lost_rows += [row for row, index in unpaired if index is not None and run.steps[index].name in lost_names]
    return lost_rows


def may_lack_steps(card: RunCard) -> bool:
    """Return whether the run of `card` may have made calls that were not recorded."""
    return bool(card.unfinished or card.dropped) or _has_unrecorded_calls(card) or _is_unreadable(card)


def find_recording_gaps(card: RunCard, *, include_unfinished: bool = True) -> list[Gap]:
    """Return the reasons why `card` may lack calls that its run made."""
    gaps = list(_find_span_gaps("the run", card if include_unfinished else replace(card, unfinished=[]), card))
    if _is_unreadable(card) or not (_has_calls(card) or card.offers_tools):
        gaps.append(Gap("calls", "nothing shows which calls the run made", _get_unreadable_run_remedy(card)))
    return gaps


def records_configuration(card: RunCard) -> bool:
    """Return whether `card` has the model's name and its prompt or input."""
    return any(turn.model and (turn.prompt or turn.input) for turn in card.turns)


def _find_step_gaps(baseline: RunCard, candidate: RunCard, comparison: StepComparison, policy: Policy) -> Iterator[Gap]:
    if names := comparison.missing_data["arguments"]:
        if cards := [card for card in (baseline, candidate) if any(step.arguments is None for step in card.tools)]:
            yield Gap(
                "arguments",
                f"the arguments of {format_name_list(names)} were not captured",
                format_capture_hint(cards, "arguments"),
            )
        else:
            yield Gap(
                "arguments",
                f"the arguments of {format_name_list(names)} were cut short or redacted",
                format_truncation_hint((baseline, candidate)),
            )
    if names := comparison.missing_data["content"]:
        message = f"the policy's rules for {format_name_list(names)} need values that a card lacks"
        yield Gap("content", message, "compare the traces, or cards made with --content tools")
    if names := comparison.missing_data["results"]:
        yield Gap(
            "results",
            f"judging {format_name_list(names)} takes results that were not captured",
            _get_results_remedy(baseline, candidate),
        )
    elif comparison.partial_result_count and "results" in policy.fail_on:
        yield Gap("results", "some results were not captured whole", _get_results_remedy(baseline, candidate))


def _find_span_gaps(label: str, card: RunCard, other_card: RunCard) -> Iterator[Gap]:
    if card.unfinished:
        is_external = card.unfinished == [CompletenessIssue.EXTERNAL_STEPS.value]
        remedy = _EXTERNAL_STEPS_REMEDY if is_external else LOST_SPANS_REMEDY
        yield Gap("spans", f"{label} is unfinished: {'; '.join(card.unfinished)}", remedy)
    elif _has_new_orphans(card, other_card):
        yield Gap("spans", f"{label} has steps whose parent span is missing", LOST_SPANS_REMEDY)
    if card.dropped:
        yield Gap("spans", f"{label} lost {card.dropped} of its spans or log records", LOST_SPANS_REMEDY)
    if _has_unrecorded_calls(card):
        yield Gap(
            "calls",
            f"in {label}, the model asked for calls that were not recorded",
            format_capture_hint([card], "calls"),
        )


def _find_file_gaps(runs: dict[str, RunCard]) -> Iterator[Gap]:
    for label, card in runs.items():
        if not card.files_recorded and any(other_card.files_recorded for other_card in runs.values()):
            yield Gap("files", f"only one run recorded its files; {label} did not", "use watch_files in both runs")
        if paths := [file.path for file in card.files if file.change != "del" and not file.sha256]:
            yield Gap(
                "files",
                f"{label} could not read {format_name_list(paths)}",
                "make the files readable, or git-ignore them",
            )


def _find_file_key_gaps(baseline: RunCard, candidate: RunCard) -> Iterator[Gap]:
    baseline_digests = {file.path: file.sha256 for file in baseline.files if file.sha256}
    if paths := [
        file.path
        for file in candidate.files
        if file.sha256
        and file.path in baseline_digests
        and not are_file_digests_comparable(baseline_digests[file.path], file.sha256)
    ]:
        message = f"the content of {format_name_list(paths)} was digested with different keys"
        yield Gap("files", message, "record both runs with the same OTEL_AGENT_DIFF_KEY; watch_files uses it too")


def _find_fail_on_gaps(runs: dict[str, RunCard], deltas: Deltas, policy: Policy) -> Iterator[Gap]:
    """Yield the gaps in data that only matters because `policy` gates on it."""
    for label, card in runs.items() if policy.fail_on else ():
        successful_turns = [turn for turn in card.turns if not turn.error]
        if "wording" in policy.fail_on and not (successful_turns and all(turn.sha256 for turn in successful_turns)):
            yield Gap("wording", f"{label} lacks the model's text", format_capture_hint([card], "reply"))
        if "configuration" in policy.fail_on and not records_configuration(card):
            yield Gap(
                "configuration", f"{label} lacks the model's name or its input", format_capture_hint([card], "input")
            )
    if policy.gates_on("tokens") and deltas.tokens.change is None:
        yield Gap("tokens", "a run lacks token counts", "record gen_ai.usage.* on every model span")
    if policy.gates_on("cost") and deltas.cost.change is None:
        yield Gap("cost", "a run lacks its cost", "use --estimate-cost, or record gen_ai.usage.cost on model spans")


def _get_results_remedy(*cards: RunCard) -> str:
    without_results = [card for card in cards if any(step.ok and step.result is None for step in card.tools)]
    return format_capture_hint(without_results, "results") if without_results else format_truncation_hint(cards)


def _get_unreadable_run_remedy(card: RunCard) -> str:
    return (
        format_capture_hint([card], "calls")
        if card.turns
        else "instrument the model client or the tools as well as the agent"
    )


def _has_calls(card: RunCard) -> bool:
    return any(step.kind != "guardrail" for step in card.tools)


def _is_unreadable(card: RunCard) -> bool:
    """Return whether nothing shows what the run of `card` did. Tool definitions show only that calls were possible."""
    return bool(card.run_id) and not card.tools and all(turn.length is None for turn in card.turns)


def _has_unrecorded_calls(card: RunCard) -> bool:
    return any(turn.calls_unseen for turn in card.turns)


def _has_new_orphans(card: RunCard, other_card: RunCard) -> bool:
    """Return whether only `card` has orphaned steps. If both do, the export omits parent spans and nothing is lost."""
    return bool(card.orphans) and not other_card.orphans and bool(other_card.run_id)
