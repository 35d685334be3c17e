"""Build the card of a run. The card is not yet sealed, because a diff of two traces needs no seal."""

__lazy_modules__ = ["otel_agent_diff.values.file_digests"]

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from operator import attrgetter, itemgetter

from msgspec.structs import replace

from otel_agent_diff.card.attributes import merge_attributes
from otel_agent_diff.card.generated_ids import record_generated_ids
from otel_agent_diff.card.linked_fields import unpack_linked_fields
from otel_agent_diff.card.model import CARD_FORMAT_VERSION, CardLog, CardTurn, ContentLevel, File, RunCard, Step, Totals
from otel_agent_diff.card.probes import build_probes
from otel_agent_diff.card.provenance import Provenance
from otel_agent_diff.card.quoted_ids import record_answer_ids, record_issued_values, record_quoted_ids
from otel_agent_diff.card.scores import build_scores
from otel_agent_diff.card.steps import StepDraft, draft_steps
from otel_agent_diff.card.turns import TurnBuilder, TurnDraft
from otel_agent_diff.ingest.trace import DigestedTrace
from otel_agent_diff.observations import DigestedText, FileChanges, LogObservation, Usage
from otel_agent_diff.runs.builder import build_run
from otel_agent_diff.runs.model import CallNode, Run
from otel_agent_diff.telemetry import CLOCK_TOLERANCE_NS
from otel_agent_diff.values.classification import refers_to_other_entity
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.dynamic import CURRENT_TIME_TOLERANCE_SECONDS
from otel_agent_diff.values.file_digests import convert_file_digest
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.model import DynamicValue
from otel_agent_diff.values.parsing import escape_surrogates
from otel_agent_diff.values.tokens import ID_CLASSES, RANDOM_CLASS, get_first_token

_NO_CLASSES: frozenset[str] = frozenset()
_RANDOM_CLASSES = frozenset({RANDOM_CLASS})
_LONG_DELAY_NS = CURRENT_TIME_TOLERANCE_SECONDS * 10**9 // 2
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# A timestamp, a sequence number, the values, the classes of id that can be generated there, and their generator.
type _Appearance = tuple[int, int, Sequence[DynamicValue], frozenset[str], Step | CardTurn | None]


def create_digester(content: ContentLevel, hasher: Hasher) -> Digester:
    """Create a digester that retains the values and text that the `content` level includes."""
    return Digester(hasher, keep_values=content != "none", keep_text=content == "all")


def build_card(
    traces: list[DigestedTrace],
    digester: Digester,
    unfinished: Sequence[str] = (),
    include_trace_count_note: bool = True,
) -> RunCard:
    """Build the card of one run from its `traces`, which `digester` digested and which cannot be used again.

    `unfinished` lists the reasons why the run is incomplete. `include_trace_count_note` adds a note to the card if the
    run has several traces.
    """
    run = build_run(traces)
    step_drafts, positions = draft_steps(run.root, run.start_time, digester)
    turn_builder = TurnBuilder(run.start_time, digester)
    turn_drafts = [
        draft
        for agent, position in positions.items()
        if agent.turns
        for draft in turn_builder.draft_turns(agent, position)
    ]
    unpack_linked_fields(step_drafts, turn_drafts)
    provenance = _compute_provenance(step_drafts, turn_drafts, digester.hasher)
    steps = _finish_steps(step_drafts, turn_drafts, provenance)
    record_issued_values(step_drafts, provenance, digester.hasher)
    record_quoted_ids(step_drafts, digester.hasher)
    turns = [turn_builder.finish_turn(draft, provenance) for draft in turn_drafts]
    record_answer_ids(turn_drafts, step_drafts, digester.hasher)
    files = _merge_file_changes(run.file_changes, digester.hasher)
    first_input = run.root.turns[0].observation.input if run.root.turns else None
    if len(traces) > 1 and include_trace_count_note:
        run.notes.insert(0, f"{len(traces)} traces continue one another and were read as one run")
    card = RunCard(
        schema_version=CARD_FORMAT_VERSION,
        run_id=traces[0].trace_id,
        span_id=run.span_id,
        case=run.case and escape_surrogates(run.case),
        instrumentation=run.instrumentations,
        started=format_timestamp(run.start_time),
        content="all" if digester.keep_text else "tools" if digester.keep_values else "none",
        key_id=digester.hasher.key_id,
        outcome=run.outcome,
        error=run.error_type,
        unfinished=list(unfinished),
        dropped=sum(trace.lost_count for trace in traces),
        orphans=run.orphan_count,
        notes=run.notes,
        resumes=bool(first_input and first_input.user_message and not first_input.is_first_turn),
        offers_tools=any(turn.tools for turn in turns) or any(summary.toolset for summary in run.root.summaries),
        has_content_references=run.has_content_references,
        files_recorded=files is not None,
        seen_ids=provenance.list_result_ids(),
        attributes=merge_attributes(kept for trace in traces for kept in trace.kept_attributes),
        scores=build_scores({evaluation for trace in traces for evaluation in trace.evaluations}),
        totals=_compute_totals(run, turns),
        tools=steps,
        turns=turns,
        files=files or [],
        probes=build_probes(run.probes),
        logs=_group_logs(run.logs, digester.hasher),
        prompts=turn_builder.prompts,
        toolsets=turn_builder.toolsets,
    )
    for agent in positions:
        agent.break_cycles()
    return card


def _finish_steps(step_drafts: list[StepDraft], turn_drafts: list[TurnDraft], provenance: Provenance) -> list[Step]:
    index_by_turn = {draft.node: index for index, draft in enumerate(turn_drafts)}
    for index, draft in enumerate(step_drafts):
        step, call, arguments = draft.step, draft.call, draft.arguments
        step.turn = index_by_turn.get(call.turn) if call.turn else None
        if arguments:
            if format_1_fields := arguments.format_1_fields:
                dynamic_values = [value for value in arguments.dynamic_values if value[0] in format_1_fields]
                format_1_arguments = replace(arguments, fields=format_1_fields, dynamic_values=dynamic_values)
                step.format_1_arguments = provenance.resolve_arguments(format_1_arguments)
            step.arguments = provenance.resolve_arguments(arguments)
            step.facts = arguments.facts
            if arguments.refined_fields:
                step.refined_arguments = provenance.resolve_refined_arguments(arguments)
            step.arguments_cut_at, step.arguments_unordered = arguments.truncation_path, arguments.unordered_digest
        if draft.packed_result and draft.result and provenance.needs_all_fields(draft.result):
            draft.unpack_result()
        if draft.result:
            step.result = provenance.build_result(draft.result, (_get_return_time(call), index))
    return [draft.step for draft in step_drafts]


def _get_return_time(call: CallNode) -> int:
    """Return the end time of `call` minus the clock tolerance: the earliest time at which its result can be used."""
    return max(call.start_time, call.end_time - CLOCK_TOLERANCE_NS)


def _compute_provenance(step_drafts: list[StepDraft], turn_drafts: list[TurnDraft], hasher: Hasher) -> Provenance:
    provenance = Provenance(hasher)
    appearances: list[_Appearance] = []
    for turn_draft in turn_drafts:
        span, turn = turn_draft.node.observation.metadata, turn_draft.turn
        if turn_draft.new_system_prompt:
            appearances.append((span.start_time, -2, turn_draft.new_system_prompt.dynamic_values, _NO_CLASSES, None))
        if turn_draft.user_message:
            classes = _RANDOM_CLASSES if turn.parent is None else _NO_CLASSES  # A sub-agent's user is another agent.
            appearances.append((span.start_time, -1, turn_draft.user_message.dynamic_values, classes, turn))
        if turn_draft.text and turn_draft.text.dynamic_values:
            end_time = max(span.start_time, span.end_time)
            appearances.append((end_time, len(step_drafts), turn_draft.text.dynamic_values, _NO_CLASSES, None))
    for index, step_draft in enumerate(step_drafts):
        appearances += _list_step_appearances(step_draft, index)
    uses = [
        ((draft.call.start_time, index), draft.arguments) for index, draft in enumerate(step_drafts) if draft.arguments
    ]
    for used_at, arguments in sorted(uses, key=itemgetter(0)):
        provenance.record_use(arguments, used_at)
    for _, _, values, classes, generator in sorted(appearances, key=itemgetter(0, 1)):
        if (new_digests := provenance.record_appearances(values, classes)) and generator:
            generator.new_ids += new_digests
    record_generated_ids(step_drafts, hasher)
    provenance.verified_digests.update(digest for draft in step_drafts for digest in draft.step.new_ids)
    provenance.verified_digests.update(digest for draft in turn_drafts for digest in draft.turn.new_ids)
    return provenance


def _list_step_appearances(draft: StepDraft, index: int) -> list[_Appearance]:
    call, step = draft.call, draft.step
    appearances: list[_Appearance] = []
    if draft.arguments and draft.arguments.dynamic_values:
        appearances.append((call.start_time, index, draft.arguments.dynamic_values, _NO_CLASSES, step))
        if call.turn and call.requested_arguments:
            requested_at = call.turn.observation.metadata.end_time
            # After a delay, such as a wait for approval, the current time is that of the request.
            if call.start_time - requested_at > _LONG_DELAY_NS:
                appearances.append((requested_at, index, call.requested_arguments.dynamic_values, _NO_CLASSES, step))
    if draft.result and (values := draft.result.dynamic_values):
        returned_at = _get_return_time(call)
        if draft.may_create:
            own_values = [value for value in values if not refers_to_other_entity(value[0], step.name)]
            appearances.append((returned_at, index, own_values, ID_CLASSES, step))
        appearances.append((returned_at, index, values, _NO_CLASSES, step))
    return appearances


def format_timestamp(nanoseconds: int) -> str:
    microseconds = min(max(nanoseconds, 0), 2**64) // 1000
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _compute_totals(run: Run, turns: list[CardTurn]) -> Totals:
    usages: Sequence[CardTurn | Usage] = run.agent_usage or [turn for turn in turns if not turn.error]
    input_tokens, output_tokens, costs = (
        list(map(attrgetter(name), usages)) for name in ("input_tokens", "output_tokens", "cost")
    )
    return Totals(
        duration_us=(run.end_time - run.start_time) // 1000,
        input_tokens=sum(input_tokens) if usages and None not in input_tokens else None,
        output_tokens=sum(output_tokens) if usages and None not in output_tokens else None,
        cost=round(sum(costs), 9) if usages and None not in costs else None,
    )


def _merge_file_changes(watches: list[FileChanges], hasher: Hasher) -> list[File] | None:
    """Return the net changes of the `watch_files` blocks `watches`, sorted by end time, or None if any are unknown."""
    ended_watches = [watch for watch in watches if not watch.is_start_marker]
    start_marker_count = len(watches) - len(ended_watches)
    if (
        not ended_watches
        or start_marker_count > len(ended_watches)
        or any(watch.changes is None for watch in ended_watches)
    ):
        return None
    # A root's path differs between machines, so every root but the first is identified by its number.
    by_start_time = sorted(ended_watches, key=lambda watch: (watch.metadata.start_time, watch.root or ""))
    roots = dict.fromkeys(watch.root for watch in by_start_time)
    prefix_by_root = {root: f"({number})/" if number > 1 else "" for number, root in enumerate(roots, 1)}
    file_by_path: dict[str, File] = {}
    for watch in ended_watches:
        for change in watch.changes or ():
            digest = convert_file_digest(change.sha256, hasher)
            file = File(prefix_by_root[watch.root] + change.path, change.change, digest, change.size)
            if (earlier := file_by_path.pop(file.path, None)) and earlier.change != file.change:
                if (earlier.change, file.change) == ("add", "del"):
                    continue
                file.change = "del" if file.change == "del" else "add" if earlier.change == "add" else "mod"
            file_by_path[file.path] = file
    return sorted(file_by_path.values(), key=attrgetter("path"))


def _group_logs(records: Iterable[LogObservation[DigestedText]], hasher: Hasher) -> list[CardLog]:
    """Count `records` by logger, level, template or message digest, and error type."""
    counts: Counter[tuple[str, str, str, str, str]] = Counter()
    text_by_digest: dict[str, str | None] = {}
    for record in sorted(records, key=attrgetter("metadata.start_time")):
        digest = ""
        if record.message:
            # The first token has ids, timestamps and durations masked, so it is equal in a rerun.
            digest = hasher.hash_short(get_first_token(record.message.normalized_tokens))
            text_by_digest.setdefault(digest, record.message.content)
        logger, template = escape_surrogates(record.logger), escape_surrogates(record.template or "")
        counts[logger, record.level, template, digest, record.error_type or ""] += 1
    return [
        CardLog(logger, level, template or None, digest or None, error_type or None, count, text_by_digest.get(digest))
        for (logger, level, template, digest, error_type), count in sorted(counts.items())
    ]
