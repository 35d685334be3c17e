"""Detect the failure that one value states, and the evidence that it holds about the call's effect."""

__lazy_modules__ = ["otel_agent_diff.values.error_messages"]

import re
from functools import lru_cache
from typing import Any, Literal

from otel_agent_diff.values.classification import build_word_set, split_words
from otel_agent_diff.values.data_keys import may_be_data_key
from otel_agent_diff.values.error_messages import indicates_possible_effect, is_validation_error
from otel_agent_diff.values.tokens import HASHED_NAME_PREFIX

# - "exited": a process returned a nonzero exit code.
# - "refused": the tool returned an error and no other data, so it changed nothing.
# - "failed": the tool returned an error, but may have taken effect.
# - "ambiguous": a failure of the call if it is a write. From a read it is data, such as the record of a failed job.
# - "unconfirmed": no failure by itself, but if the span reports one, the call may have taken effect.
# - "declined": a status such as `declined`, which is a failure only of a tool that does not itself decline.
FailureKind = Literal["exited", "refused", "failed", "ambiguous", "unconfirmed", "declined"]

# The role of a key in a result. A "message" explains an error, and "metadata" may accompany one.
type _KeyRole = Literal[
    "exit_code", "success", "error_flag", "error", "status", "code", "stderr", "message", "metadata", "id", "data"
]

_MAX_KEY_LENGTH = 100
_MAX_STATUS_LENGTH = 40
_MAX_MESSAGE_LENGTH = 200
_MAX_STATUS_DEPTH = 3

# Keys are in lowercase, without separators.
_KEYS_BY_ROLE: dict[_KeyRole, str] = {
    "exit_code": "exitcode exitstatus returncode",
    "success": "success ok succeeded successful issuccess issuccessful isok",
    "error_flag": "iserror haserror haserrors",
    "error": "error errors err errorcode usererrors errmsg errormessage errormsg exception traceback stacktrace",
    "status": "status state outcome statuscode httpstatus httpstatuscode httpcode responsecode",
    "code": "code",
    "stderr": "stderr",
    "message": "message msg reason detail details description errordetails errordescription",
    "metadata": (
        "type title hint suggestion help errortype errno errorid retryable retryafter statustext headers"
        " documentationurl requestid traceid correlationid toolcallid timestamp meta field param"
    ),
}
_ROLES_BY_KEY = {key: role for role, keys in _KEYS_BY_ROLE.items() for key in keys.split()}
_FAILURE_ROLES = frozenset({"exit_code", "success", "error_flag", "error", "status", "code", "stderr"})
_STATUS_KEY_WORDS = build_word_set(
    "status state outcome result code success successful succeeded ok error failed failure reason decision verdict"
    " approved accepted declined denied rejected valid"
)
_FAILURE_WORDS = build_word_set("error failed failure")
_NO_ERROR_WORDS = build_word_set("none null nil ok success false 0 []")
# Not `cancelled`, `declined` or `rejected`: a tool that cancels, declines or rejects reports its success that way.
_FAILED_STATUS_PATTERN = (
    r"(?:[a-z]+[ _-])?(?<!no[ _-])(?:(?P<error>error|errored|err|exception)|fail|failed|failure|fatal|crashed"
    r"|timed?[ _-]?out)|not[ _-]?found|forbidden|unauthorized|unsuccessful|internal[ _-]server[ _-]error"
    r"|(?:error|failed|failure)[:_] ?[\w .-]+"
)
_DECLINED_STATUS_PATTERN = r"(?i)(?:[a-z]+[ _-])?(?:declined|denied|rejected|refused)"
_TRACEBACK_HEADER = "Traceback (most recent call last)"
_NONZERO_EXIT_PATTERN = (
    r"(?im)(?:(?:command|process) (?:failed|exited) with (?:exit )?|exit )(?:code|status):? -?[1-9]\d*(?:[.:]| *$)"
)
_ERROR_PREFIX_PATTERN = (
    r"(?i:\[?error\]?:|error (?:executing|calling|running|invoking|while|occurred)\b|mcp error -"
    r"|http[/\d.]{0,4} [45]\d\d\b)"
    r"|(?P<exception>[\w.]{1,80}(?:Error|Exception): |An error occurred\b)"
    r"|(?P<phrase>(?:Failed|Unable) to |(?:ERROR|FATAL|FAILED)[ :]|fatal: |panic: |Exception in thread "
    r"|[\w.]{1,80}(?:Error|Exception)\n\s+at )"
)
_EFFECT_KEYWORD_PATTERN = r"ime|onnect|erver|ateway|navailable|lready|artial|50\d|fter | but "


def detect_failure(data: Any) -> FailureKind | None:
    """Return the failure that `data` states at its top level."""
    if type(data) is str:
        return _detect_text_failure(data)
    if type(data) is dict:
        for key, value in data.items():
            role = _get_key_role(key)
            if key == "failed" or (role in _FAILURE_ROLES and not (role == "success" and value is True)):
                return _detect_object_failure(data)
    return None


def has_other_data(data: dict[str, Any]) -> bool:
    """Return whether `data` has a non-empty field that does not describe an error."""
    return any(value and _get_key_role(key) in ("id", "data") for key, value in data.items())


@lru_cache(maxsize=16_384)
def is_status_path(path: str) -> bool:
    """Return whether the result field at `path` may state an outcome, so that a card keeps its token."""
    if "[" in path or HASHED_NAME_PREFIX in path or path.count(".") >= _MAX_STATUS_DEPTH:
        return False
    *parent_keys, key = path.split(".")
    return not _STATUS_KEY_WORDS.isdisjoint(split_words(key)[-1:]) and not any(map(may_be_data_key, parent_keys))


def _detect_text_failure(text: str) -> FailureKind | None:
    if re.match(_NONZERO_EXIT_PATTERN, text):
        return "exited"
    if _TRACEBACK_HEADER in text and (text.startswith(_TRACEBACK_HEADER) or f"\n{_TRACEBACK_HEADER}" in text):
        return "failed" if text.startswith((_TRACEBACK_HEADER, "Error:")) else "ambiguous"
    if not (match := re.match(_ERROR_PREFIX_PATTERN, text)):
        if len(text) <= _MAX_STATUS_LENGTH and text.lower() in _FAILURE_WORDS:
            return "ambiguous"
        is_suspect = len(text) <= _MAX_MESSAGE_LENGTH and re.search(_EFFECT_KEYWORD_PATTERN, text)
        return "unconfirmed" if is_suspect and indicates_possible_effect(text) else None
    if is_validation_error("", text):
        return "refused"
    if match["phrase"] or ("\n" in text.rstrip() and not text.startswith(("Error", "An error"))):
        return "ambiguous"  # A log file may start like this.
    return "failed" if match["exception"] or indicates_possible_effect(text) else "refused"


def _detect_object_failure(data: dict[str, Any]) -> FailureKind | None:
    values: dict[_KeyRole, list[Any]] = {}
    for key, value in data.items():
        values.setdefault(_get_key_role(key), []).append(value)
    exit_codes = [code for code in values.get("exit_code", ()) if code not in (None, "")]
    if any(code not in (0, "0") for code in exit_codes):
        return "exited"
    is_certain = any(value in (False, "false", "False", "FALSE") for value in values.get("success", ())) or any(
        value is True for value in values.get("error_flag", ())
    )
    errors = [] if exit_codes else list(filter(_is_error_value, values.get("error", ())))
    has_data, has_message = has_other_data(data), any(values.get("message", ()))
    # By itself, `code` may be that of an area or a product.
    statuses = [*values.get("status", ()), *(values.get("code", ()) if has_message and not has_data else ())]
    http_status = max(map(_parse_http_status, statuses), default=0)
    failed_status = next(filter(None, map(_match_failed_status, statuses)), None)
    has_traceback = not exit_codes and any(_TRACEBACK_HEADER in str(text) for text in values.get("stderr", ()))
    if not (is_certain or errors or http_status >= 400 or failed_status or has_traceback):
        if data.get("failed") is True or any(status is False for status in statuses):
            return "ambiguous"
        is_declined = any(
            type(status) is str and re.fullmatch(_DECLINED_STATUS_PATTERN, status[:_MAX_STATUS_LENGTH])
            for status in statuses
        )
        return "declined" if is_declined else None
    if not has_data:
        may_have_run = has_traceback or exit_codes or http_status >= 500 or http_status == 408 or _has_nested_id(data)
        message = str([value for value in data.values() if value])
        return (
            "failed"
            if may_have_run or _TRACEBACK_HEADER in message or indicates_possible_effect(message)
            else "refused"
        )
    is_record = "id" in values and bool(statuses or "error" not in data)
    is_error_response = (
        has_traceback
        or http_status >= 400
        or any(type(error) is not int for error in errors)  # A number is a count.
        or (failed_status and failed_status["error"] and has_message)
    )
    return "failed" if is_certain or (is_error_response and not is_record) else "ambiguous"


def _has_nested_id(data: dict[str, Any]) -> bool:
    """Return whether an object in `data` holds an id, which may be that of a resource that the call created."""
    nested_objects = (value for key, value in data.items() if type(value) is dict and _get_key_role(key) != "metadata")
    return any(value and _get_key_role(key) == "id" for nested in nested_objects for key, value in nested.items())


@lru_cache(maxsize=16_384)
def _get_key_role(key: object) -> _KeyRole:
    words = split_words(str(key)[-_MAX_KEY_LENGTH:])
    return _ROLES_BY_KEY.get("".join(words)) or ("id" if words[-1:] in (["id"], ["uuid"]) else "data")


def _is_error_value(value: Any) -> bool:
    if type(value) is dict:
        return any(value.values())
    return bool(value) and not (type(value) is str and value.lower() in _NO_ERROR_WORDS)


def _parse_http_status(value: Any) -> int:
    """Return the HTTP status in `value`, such as 404 or `"404 Not Found"`, or 0."""
    if type(value) is str and value[:3].isdecimal() and value[3:4] in ("", " "):
        value = int(value[:3])
    elif type(value) is dict:
        value = value.get("code")
    return value if type(value) is int and 100 <= value < 600 else 0


def _match_failed_status(value: Any) -> re.Match[str] | None:
    is_word = type(value) is str and len(value) <= _MAX_STATUS_LENGTH
    return re.fullmatch(_FAILED_STATUS_PATTERN, value.lower()) if is_word else None
