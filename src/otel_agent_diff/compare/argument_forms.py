"""Choose the form in which two runs' arguments are compared, where a card holds more than one."""

__lazy_modules__ = ["otel_agent_diff.compare.null_arguments"]

from collections.abc import Iterator

from msgspec.structs import replace

from otel_agent_diff.card.model import CARD_FORMAT_VERSION, Step
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import IgnoreReason, MatchedPair
from otel_agent_diff.compare.null_arguments import find_unpaired_nulls
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.values.classification import classify_field
from otel_agent_diff.values.tokens import (
    SECRET_CLASS,
    TEXT_CLASS,
    UNKNOWN_CLASS,
    contains_token_class,
    get_first_token,
    get_last_key,
    get_token_class,
    get_token_digest,
    has_multiple_tokens,
    make_token,
    split_tokens,
)


def apply_quoted_ids(baseline: IndexedRun, candidate: IndexedRun) -> None:
    """Replace each argument that quotes a generated id with its `quoted_ids` form, if both runs have such a text.

    Otherwise the plain forms are compared, because a word may equal an id by chance. Where one run repeats verbatim
    a text in which the other run quotes its own id, both get that form, which exposes the stale id.
    """
    runs = baseline, candidate
    quotations = [list(_iter_quotations(run)) for run in runs]
    if not any(quotations):
        return
    templates = [{get_first_token(quoted) for _, quoted in entries} for entries in quotations]
    shared_templates = templates[0] & templates[1]
    plain_fields = [{field for step in run.steps for field in (step.arguments or {}).values()} for run in runs]
    shared_fields = plain_fields[0] & plain_fields[1]
    repeated_forms = {
        field: quoted
        for entries in quotations
        for field, quoted in entries
        if field in shared_fields and TEXT_CLASS not in map(get_token_class, split_tokens(quoted)[1:])
    }
    for run in runs:
        steps = []
        for step in run.steps:
            forms = {}
            for path, field in (step.arguments or {}).items():
                quoted = step.quoted_ids.get(path)
                if (
                    form := quoted
                    if quoted and get_first_token(quoted) in shared_templates
                    else repeated_forms.get(field)
                ):
                    forms[path] = form
            steps.append(_replace_arguments(step, forms))
        run.steps = steps


def find_normalized_arguments(
    pair: MatchedPair, baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules
) -> list[tuple[str, IgnoreReason]]:
    """Return the paths of the arguments that differ as they were recorded, with the normalization that hides that."""
    recorded = baseline.recorded_steps[pair.baseline_index], candidate.recorded_steps[pair.candidate_index]
    if not (recorded[0].arguments and recorded[1].arguments) or recorded[0].arguments == recorded[1].arguments:
        return []
    fields = baseline.card.tools[pair.baseline_index].arguments or {}
    other_fields = candidate.card.tools[pair.candidate_index].arguments or {}
    normalized = [
        (path, IgnoreReason.SQL_FORMAT)
        for path in recorded[0].refined_arguments | recorded[1].refined_arguments
        if _get_template(fields, path) == _get_template(other_fields, path)
        and _get_template(recorded[0].arguments, path) != _get_template(recorded[1].arguments, path)
    ]
    if rules.policy.null_equals_absent:
        paths = find_unpaired_nulls(fields, other_fields) + find_unpaired_nulls(other_fields, fields)
        normalized += [(path, IgnoreReason.NULL_ARGUMENT) for path in paths]
    normalized += [
        (path, IgnoreReason.LIST_ORDER) for path in sorted(candidate.permuted_lists.get(pair.candidate_index, ()))
    ]
    return normalized


def mark_format_1_passwords(run: IndexedRun, other_run: IndexedRun) -> None:
    """Mark the arguments of `run` that had a password removed as unknown, if `other_run` has card format 1.

    That format digested the password with the text around it, so the two digests cannot be compared, unless both
    cards are of the same run.
    """
    if not other_run.card.schema_version < run.card.schema_version == CARD_FORMAT_VERSION:
        return
    is_same_run = run.card.run_id == other_run.card.run_id
    other_fields = {(step.name, step.start_us): step.arguments or {} for step in other_run.steps if is_same_run}
    run.steps = [
        _replace_arguments(
            step,
            {
                path: other_fields.get((step.name, step.start_us), {}).get(path)
                or make_token(UNKNOWN_CLASS, get_token_digest(field))
                for path, field in (step.arguments or {}).items()
                if _had_password_digested(path, field)
            },
        )
        for step in run.steps
    ]


def _get_template(fields: dict[str, str], path: str) -> str:
    return get_first_token(fields.get(path, ""))


def _had_password_digested(path: str, field: str) -> bool:
    """Return whether `field` stands for a password that card format 1 digested: one in text, or under `pwd`."""
    if not contains_token_class(field, SECRET_CLASS):
        return False
    traits = classify_field(get_last_key(path))
    return has_multiple_tokens(field) or (traits.may_be_password and not traits.is_credential)


def _iter_quotations(run: IndexedRun) -> Iterator[tuple[str, str]]:
    for step in run.steps:
        for path, quoted in step.quoted_ids.items():
            if step.arguments and path in step.arguments:
                yield step.arguments[path], quoted


def _replace_arguments(step: Step, fields: dict[str, str]) -> Step:
    return replace(step, arguments=(step.arguments or {}) | fields) if fields else step
