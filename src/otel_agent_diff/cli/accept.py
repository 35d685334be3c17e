"""`otel-agent-diff accept BASELINE_DIR INPUT...`"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click
from msgspec.structs import replace

from otel_agent_diff.baselines.digest_keys import check_baseline_keys
from otel_agent_diff.baselines.store import save_baselines
from otel_agent_diff.baselines.update import (
    BaselineUpdate,
    UpdateMode,
    plan_baseline_update,
    reject_failed_run,
    select_output_paths,
    validate_baseline,
)
from otel_agent_diff.card.model import SHORT_ID_LENGTH, ContentLevel, RunCard
from otel_agent_diff.cli import options
from otel_agent_diff.cli.inputs import load_inputs
from otel_agent_diff.cli.output import print_notes, write_text
from otel_agent_diff.compare.case_baselines import CaseBaselines
from otel_agent_diff.compare.invariants import check_rules
from otel_agent_diff.compare.model import RuleCheck
from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.file import resolve_policy
from otel_agent_diff.progress import ProgressTracker
from otel_agent_diff.report.accepted import render_accepted_changes
from otel_agent_diff.report.text import escape_control_characters, pluralize
from otel_agent_diff.report.violations import format_offending_step, format_run_name
from otel_agent_diff.sources.files import (
    STDIN_PATH,
    EmptyDirectoryError,
    FileSource,
    get_path_name,
    get_relative_stem,
    is_url,
)
from otel_agent_diff.sources.key_selection import select_comparison_hasher
from otel_agent_diff.sources.loader import ReadOptions, limit_content
from otel_agent_diff.suite.cases import RunSet, format_case_name, get_case_key, group_by_case_key
from otel_agent_diff.values.keys import resolve_hasher


@click.command(short_help="Make runs the baselines of their cases.")
@click.argument("directory", metavar="BASELINE_DIR")
@options.inputs_argument
@click.option("--add", is_flag=True, help="Keep each case's baselines, and add these runs as alternative routes.")
@click.option("--expect-failure", is_flag=True, help="Accept runs that failed, because failing is the right behavior.")
@options.policy_option
@options.content_option
@options.keep_attribute_option
@options.add_read_options
def command(
    directory: str,
    inputs: tuple[str, ...],
    add: bool,
    expect_failure: bool,
    policy: str | None,
    content: ContentLevel,
    read_options: ReadOptions,
) -> int:
    """Make these runs the baselines of their cases in BASELINE_DIR, which is created if it does not exist.

    An INPUT is a trace file, a card, a directory of those, or - for stdin. A baseline that a run still passes is
    not rewritten, and other cases are not modified. If any run failed, is unfinished or violates a rule,
    no file is modified.
    Traces are digested with the key of the baselines in BASELINE_DIR, or without one if those have none.
    """
    if directory == STDIN_PATH or is_url(directory) or (Path(directory).exists() and not Path(directory).is_dir()):
        raise InputError(
            f"BASELINE_DIR {get_path_name(directory)} is not a directory.",
            "pass the baseline directory before the runs",
        )
    resolved_policy, notes = resolve_policy(policy)
    mode = UpdateMode.ADD if add else UpdateMode.REPLACE_UNMATCHED
    stored_by_case, trace_files = _read_baselines(directory, read_options.track_progress)
    stored = [card for cards in stored_by_case.values() for card in cards.values()]
    is_keyed = resolved_policy.keyed or any(card.key_id for card in stored)
    # A glob in a rule needs the arguments, even if the baselines do not store them.
    loaded_content = "tools" if content == "none" and resolved_policy.rules else content
    loaded = load_inputs(inputs, loaded_content, lambda: resolve_hasher(keyed=is_keyed), read_options, stored)
    hasher = select_comparison_hasher(loaded.cards)
    for card in loaded.cards:
        _reject_rule_violation(check_rules(card, resolved_policy, hasher))
    resolved_policy = replace(resolved_policy, rules=())
    runs_by_case = group_by_case_key(RunSet([limit_content(card, content) for card in loaded.cards], loaded.file_stems))
    other_keys = stored_by_case.keys() - runs_by_case.keys()
    retained = [card for key, cards in stored_by_case.items() if add or key in other_keys for card in cards.values()]
    notes += check_baseline_keys(directory, stored, retained, loaded.cards)
    plans = []  # Plan every case before writing any, so that an invalid run changes nothing.
    for case_key, runs in read_options.track_progress(list(runs_by_case.items()), "Comparing"):
        case_name = format_case_name(case_key, runs[0])
        update = plan_baseline_update(runs, stored_by_case.get(case_key, {}), mode, resolved_policy, hasher)
        for run in runs:
            run_name = f"run {run.run_id[:SHORT_ID_LENGTH]} of {case_name}"
            validate_baseline(run_name, run, resolved_policy, hasher)
            if not expect_failure and (update.new_cards or update.stale_paths):
                reject_failed_run(run_name, run, "pass --expect-failure")
        baselines = CaseBaselines(limit_content(card, content) for card in stored_by_case.get(case_key, {}).values())
        changes = [render_accepted_changes(baselines, card, resolved_policy, hasher) for card in update.new_cards]
        plans.append((case_name, update, select_output_paths(Path(directory), case_key, case_name, update), changes))
    for plan in plans:
        _apply_update(*plan)
    if other_keys:
        notes.append(f"not modified: {pluralize(len(other_keys), 'other case')}, missing in a diff without their runs")
    notes += [f"{file} is not a card and was not modified; a diff also uses it as a baseline" for file in trace_files]
    print_notes(notes)
    return 0


def _reject_rule_violation(check: RuleCheck) -> None:
    """Raise `InputError` unless `check` passes."""
    check.remove_content()
    subject = f"{format_run_name(check)} cannot be a baseline"
    if violation := next(iter(check.violations), None):
        raise InputError(
            f"{subject}: {violation.reason} ({violation.requirement}); {format_offending_step(violation)}.",
            "fix the agent and run it again, or change the rule",
        )
    if gap := next((gap for gap in check.gaps if not gap.allowed), None):
        raise InputError(f"{subject}: {gap.message}.", gap.remedy)


def _read_baselines(
    directory: str, track_progress: ProgressTracker
) -> tuple[dict[str, dict[Path, RunCard]], list[str]]:
    """Return the cards in `directory` by case key and path, and the names of the trace files in it."""
    cards_by_case: dict[str, dict[Path, RunCard]] = defaultdict(dict)
    trace_files = set()
    with suppress(EmptyDirectoryError):
        for file, record in FileSource(directory, track_progress).read_records() if Path(directory).exists() else ():
            if isinstance(record, RunCard):
                cards_by_case[get_case_key(record, get_relative_stem(file, directory))][Path(file)] = record
            else:
                trace_files.add(file)
    return cards_by_case, sorted(trace_files)


def _apply_update(case_name: str, update: BaselineUpdate, available_paths: Iterator[Path], changes: list[str]) -> None:
    """Apply `update`, and print one line per changed file. `changes` has the text to print below each new card."""
    written_paths = save_baselines(update.new_cards, update.stale_paths, available_paths)
    replaced_paths = set(written_paths)
    new_file_action = "added" if update.retained_count or update.stale_paths else "created"
    actions = dict.fromkeys(written_paths, new_file_action) | {
        path: "replaced" if path in replaced_paths else "removed" for path in update.stale_paths
    }
    changes_by_path = dict(zip(written_paths, changes, strict=True))
    entries = [(f"{action:<10} {case_name}  {path}", changes_by_path.get(path, "")) for path, action in actions.items()]
    for line, text in entries or [(f"{'unchanged':<10} {case_name}", "")]:
        write_text(f"{escape_control_characters(line)}\n{text}", sys.stdout)
