"""Decide how a step ended, from its result and its span."""

from otel_agent_diff.card.model import Step
from otel_agent_diff.card.ordering import is_read_only_step
from otel_agent_diff.observations import Ending, ErrorInfo
from otel_agent_diff.values.classification import build_word_set
from otel_agent_diff.values.effects import is_shell_tool
from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.packed_rows import unpack_rows
from otel_agent_diff.values.tokens import TEXT_CLASS, get_last_key, get_token_class
from otel_agent_diff.values.tool_names import split_tool_name

_STATE_KEYS = ("status", "state")
# A tool with one of these words makes a request that another party may decline.
_REQUEST_WORDS = build_word_set(
    "charge pay payment refund transfer purchase buy checkout authorize capture withdraw submit send book reserve place"
)
_DECISION_WORDS = build_word_set("decline deny reject refuse cancel review respond response decide decision update set")


def get_ending(
    step: Step, arguments: ValueDigest | None, result: ValueDigest | None, error_info: ErrorInfo | None
) -> Ending | None:
    """Return how `step` failed or was interrupted, or None if neither `result` nor `error_info` says so."""
    ending = _get_result_ending(step, arguments, result) if result else None
    # An error status without an exception may only repeat the failure that the result reports.
    return error_info.ending if error_info and not (ending and error_info.is_status_only) else ending


def is_rejected(
    step: Step, arguments: ValueDigest | None, result: ValueDigest | None, error_info: ErrorInfo | None
) -> bool:
    """Return whether `step` failed before it could change anything."""
    if step.ok is not False or step.ending == "exited":
        return False
    if (arguments and arguments.effect == "script") or is_shell_tool(step.name):
        return False
    if error_info and error_info.is_rejection:
        return True
    if step.ending != "refused" or result is None or result.truncation_path is not None:
        return False
    return result.failure == "refused" or (result.failure is None and len(unpack_rows(result).fields) <= 1)


def _get_result_ending(step: Step, arguments: ValueDigest | None, result: ValueDigest) -> Ending | None:
    if result.failure is None or result.failure == "unconfirmed":
        return None
    if result.failure == "exited":
        return "exited"
    if result.failure == "declined":
        words = split_tool_name(step.name)
        is_request = not _REQUEST_WORDS.isdisjoint(words) and _DECISION_WORDS.isdisjoint(words)
        return "refused" if is_request and not is_read_only_step(step) else None
    if is_read_only_step(step):
        # `get_job_status` succeeds when it returns only `{"status": "failed"}`.
        is_requested_state = len(result.fields) == 1 and any(
            key in result.fields and key in split_tool_name(step.name) for key in _STATE_KEYS
        )
        return None if result.failure == "ambiguous" or is_requested_state else "refused"
    # `update_job(status="failed")` succeeds when it returns the updated job.
    states = (field for path, field in result.fields.items() if get_last_key(path) in _STATE_KEYS)
    is_echo = arguments and any(
        get_token_class(state) == TEXT_CLASS and state in arguments.fields.values() for state in states
    )
    return None if result.failure == "ambiguous" and is_echo else "refused"
