"""Select a call's arguments and result from its request, its execution and the result that the model received."""

from msgspec.structs import replace

from otel_agent_diff.runs.model import CallNode
from otel_agent_diff.runs.recovery import fill_missing_fields, is_wholly_missing
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.tokens import (
    DIGEST_LENGTH,
    SECRET_CLASS,
    UNKNOWN_CLASS,
    get_token_class,
    get_token_digest,
    join_tokens,
    make_token,
    split_tokens,
)

_UNKNOWN_TOKEN = make_token(UNKNOWN_CLASS, "0" * DIGEST_LENGTH)


def select_arguments(call: CallNode, digester: Digester) -> ValueDigest | None:
    """Return the most complete record of the arguments of `call`, with an unknown token where content is missing."""
    arguments = _select_recorded_arguments(call, digester)
    if arguments is None or not (arguments.missing_paths or arguments.is_text_truncated):
        return arguments
    return _mark_missing_arguments(arguments)


def select_result(call: CallNode) -> ValueDigest | None:
    """Return the most complete record of the result of `call`, or None if there is only a placeholder."""
    result = _select_complete_value(call.execution.result if call.execution else None, call.reported_result)
    if result is None or not (result.missing_paths or result.is_text_truncated):
        return result
    if is_wholly_missing(result) and not result.failure:
        return None
    return replace(result, truncation_path=result.truncation_path or "")


def _select_recorded_arguments(call: CallNode, digester: Digester) -> ValueDigest | None:
    execution, requested = call.execution, call.requested_arguments
    if execution is None:
        return requested or (digester.digest_arguments("{}", 0, 0) if call.is_implicit_handoff else None)
    executed = execution.arguments
    if executed and executed.is_text_truncated and requested and _is_complete(requested):
        return replace(requested, format_1_fields=executed.fields)
    if execution.may_lack_argument_name and executed and executed.truncation_path is None:
        if requested and _adds_only_argument_name(requested, executed):
            return requested
        return fill_missing_fields(executed, requested)
    return _select_complete_value(executed, requested)


def _mark_missing_arguments(arguments: ValueDigest) -> ValueDigest:
    """Replace each placeholder with the unknown token. Append it to a prefix or a repr, which can show a change."""
    is_partial = arguments.is_text_truncated or arguments.is_opaque
    marked_fields = {
        path: join_tokens([arguments.fields[path], _UNKNOWN_TOKEN]) if is_partial else _UNKNOWN_TOKEN
        for path in arguments.missing_paths or ("",)
    }
    refined_fields = arguments.refined_fields or {}
    return replace(
        arguments,
        fields=arguments.fields | marked_fields,
        refined_fields={path: field for path, field in refined_fields.items() if path not in marked_fields},
        # A placeholder for all arguments also covers the fields that only the other run recorded.
        truncation_path="" if "" in marked_fields and not is_partial else arguments.truncation_path,
        # The missing part of a statement or a command may write.
        effect="write" if arguments.is_text_truncated and arguments.effect else arguments.effect,
        format_1_fields=arguments.format_1_fields or arguments.fields,
    )


def _select_complete_value(primary: ValueDigest | None, fallback: ValueDigest | None) -> ValueDigest | None:
    """Return `primary`, unless it is missing, or is truncated while `fallback` is complete."""
    if primary is None or (primary.truncation_path is not None and fallback and _is_complete(fallback)):
        return fallback
    return fill_missing_fields(primary, fallback)


def _is_complete(value: ValueDigest) -> bool:
    return value.truncation_path is None and not value.is_text_truncated and not is_wholly_missing(value)


def _adds_only_argument_name(requested: ValueDigest, executed: ValueDigest) -> bool:
    """Return whether `executed` is the bare value of the single named argument in `requested`."""
    if "" in executed.fields and list(map(get_token_class, requested.fields.values())) == [SECRET_CLASS]:
        return True  # Only the name shows that the value is a credential.
    if len(requested.fields) != len(executed.fields) or requested.truncation_path is not None:
        return False
    argument_names = set()
    for (full_path, requested_field), (path, executed_field) in zip(
        requested.fields.items(), executed.fields.items(), strict=True
    ):
        if not full_path.endswith(path) or _list_digests(requested_field) != _list_digests(executed_field):
            return False
        argument_names.add(full_path.removesuffix(path))
    return len(argument_names) == 1 and "" not in argument_names


def _list_digests(field: str) -> list[str]:
    return list(map(get_token_digest, split_tokens(field)))
