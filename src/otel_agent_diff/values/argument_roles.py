"""Decide what an argument is for, from its name, the other arguments and the name of the tool."""

import re
from typing import Any

from otel_agent_diff.values.classification import build_word_set, classify_field, split_words
from otel_agent_diff.values.identifiers import IdForm, classify_id, list_nouns
from otel_agent_diff.values.redaction import redact_text

_MAX_PLAIN_WORD_LENGTH = 64
_PLAIN_WORD_PATTERN = r"(?:[A-Z]?[a-z]{2,20}|[A-Z]{2,20})(?:[-_/. ](?:[A-Z]?[a-z]{1,20}|[A-Z]{1,20}|v?\d{1,2})){0,3}"
_AUTHENTICATION_PREFIX_PATTERN = r"(?i)(?:bearer|basic|token|digest) |(?:sk|pk|rk|ghp|xox[bp])[-_]"
_PASSWORD_KEY_PATTERN = r"(?i)pass(?:word|wd|phrase)|pwd"
_REVOKING_VERBS = build_word_set("delete remove revoke destroy purge disable deactivate invalidate rotate restore")
_CREDENTIAL_VERBS = build_word_set("revoke invalidate rotate")
_INSPECTING_VERBS = build_word_set("get read describe show reveal fetch view inspect")

# These arguments say how or why a call acts, but not what it acts on.
_ANNOTATION_WORDS = build_word_set(
    "comment note reason justification message decision status state action approver reviewer by priority timeout"
    " format verbose version limit"
)
_DECIDING_VERBS = build_word_set("approve reject deny decline accept grant escalate withdraw")
# In `send_request` and `request_refund`, the request is the call itself.
_REQUEST_SENDING_WORDS = build_word_set("request http api make send submit create post new raise open file")

_REPLACEMENT_KEYS = build_word_set("file_text file_content file_contents new_str old_str new_string old_string")
_CONTENT_KEYS = build_word_set("content contents new_content new_text old_text source code")
_SOURCE_KEYS = _REPLACEMENT_KEYS | _CONTENT_KEYS
_FILE_NAME_KEYS = build_word_set("path file filename filepath file_name file_path target_file")
_DOCUMENT_SUFFIXES = (".md", ".mdx", ".txt", ".rst", ".adoc", ".doc", ".docx", ".odt", ".rtf", ".pdf", "readme")
_PAYLOAD_KEYS = build_word_set("text data body value")
_FILE_WORDS = build_word_set("file filename filepath bucket blob")
_WRITING_VERBS = build_word_set("write save append create edit add")


def is_compared_credential(key: str, value: Any, tool_name: str) -> bool:
    """Return whether `value`, under the credential's name `key`, is the call's target or a plain word."""
    if re.search(_PASSWORD_KEY_PATTERN, key):
        return False
    if type(value) is list:
        return all(type(item) is str for item in value) and _is_target(key, tool_name)
    return type(value) is str and (_is_target(key, tool_name) or _is_plain_word(value))


def is_request_id_nonce(arguments: Any, tool_name: str) -> bool:
    """Return whether a request id in `arguments` only labels the call, because other arguments name its target."""
    tool_words = list_nouns(tool_name)
    if "request" in tool_words and _REQUEST_SENDING_WORDS.isdisjoint(
        tool_words[: tool_words.index("request")] or ("request",)
    ):
        return False
    return _has_target_argument(arguments, needs_identifier=not _DECIDING_VERBS.isdisjoint(tool_words))


def is_file_content(key: str, arguments: dict[str, Any], tool_name: str) -> bool:
    """Return whether the member `key` of `arguments` is text that `tool_name` writes to a file."""
    name = "_".join(split_words(key[-100:]))
    if name in _REPLACEMENT_KEYS:
        return True
    if name not in _CONTENT_KEYS and name not in _PAYLOAD_KEYS:
        return False
    tool_words = list_nouns(tool_name)
    sibling_words = {word for sibling in arguments for word in list_nouns(sibling)}
    if not _FILE_WORDS.isdisjoint((*tool_words, *sibling_words)):
        return True
    # Beside `body` or `data`, a path is more often that of a URL.
    return "path" in sibling_words and (name in _CONTENT_KEYS or not {"write", "save", "append"}.isdisjoint(tool_words))


def is_source_code(key: str, arguments: Any) -> bool:
    """Return whether `key` names file content, and the file that `arguments` name is not a document."""
    if type(arguments) is not dict or "_".join(split_words(key[-100:])) not in _SOURCE_KEYS:
        return False
    return any(
        type(value) is str and "_".join(split_words(name[-100:])) in _FILE_NAME_KEYS and not _is_document_name(value)
        for name, value in arguments.items()
    )


def _is_document_name(file_name: str) -> bool:
    name = file_name.lower()
    return name.endswith(_DOCUMENT_SUFFIXES) and not re.search(r"(?:requirements|constraints|cmakelists|robots)", name)


def is_file_writer(tool_name: str, arguments: Any) -> bool:
    """Return whether `tool_name` may write the text in its parsed `arguments` to a file."""
    tool_words = list_nouns(tool_name)
    if not _FILE_WORDS.isdisjoint(tool_words):
        return True
    key_words = {word for key in arguments for word in list_nouns(key)} if type(arguments) is dict else set()
    return not _WRITING_VERBS.isdisjoint(tool_words) and not key_words.isdisjoint((*_FILE_WORDS, "path"))


def _is_target(key: str, tool_name: str) -> bool:
    key_words, tool_words = list_nouns(key), list_nouns(tool_name)
    if not _REVOKING_VERBS.isdisjoint(tool_words):
        # `revoke` names no other target, and `invalidate_session` acts on its `session_token`.
        is_named = len(tool_words) == 1 and tool_words[0] in _CREDENTIAL_VERBS
        is_named = is_named or (tool_words[-1] in key_words and not _CREDENTIAL_VERBS.isdisjoint(tool_words))
        return is_named or key_words[-1] == tool_words[-1] or set(key_words) <= set(tool_words)
    return not _INSPECTING_VERBS.isdisjoint(tool_words) and set(key_words) <= set(tool_words)


def _is_plain_word(text: str) -> bool:
    return (
        len(text) <= _MAX_PLAIN_WORD_LENGTH
        and bool(re.fullmatch(_PLAIN_WORD_PATTERN, text))
        and not re.match(_AUTHENTICATION_PREFIX_PATTERN, text)
        and classify_id(text)[0] is not IdForm.RANDOM
        and redact_text(text) == text
    )


def _has_target_argument(arguments: Any, needs_identifier: bool) -> bool:
    pending = [("", arguments)]
    while pending:
        key, value = pending.pop()
        traits = classify_field(key)
        if traits.is_nonce or traits.is_credential or traits.is_protocol_metadata:
            continue
        if type(value) is dict:
            pending += value.items()
        elif type(value) is list:
            pending += ((key, item) for item in value)
        elif value not in (None, "") and type(value) is not bool:
            words = [word for word in list_nouns(key) if word != "id"]
            is_annotation = bool(words) and not _ANNOTATION_WORDS.isdisjoint((words[-1], words[-1] + "s"))
            if not is_annotation and (traits.is_identifier or not needs_identifier):
                return True
    return False
