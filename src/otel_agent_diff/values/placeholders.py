"""Detect the placeholders that serializers and masks write instead of content."""

import re

_REDACTION_PLACEHOLDER_PATTERN = (
    r"\[REDACTED[^\]\n]{0,40}\]|__REDACTED__|<redacted>|<elided>|\[redacted\]|\[Scrubbed due to [^\]\n]{0,60}\]"
    r"|[\[<(](?:truncated|TRUNCATED)[^\]>)\n]{0,40}[\]>)]\s*$"
)

_MASK_WORDS = (
    "redacted|filtered|masked|hidden|scrubbed|omitted|censored|sanitized|elided|removed|sensitive|pii|truncated"
)
_SERIALIZER_WORDS = (
    r"max[ _-]?depth(?:[ _-](?:reached|exceeded))?|circular(?: reference| ~| \*\d+)?|recursion"
    r"|(?:un|non-?|not )seriali[sz]able"
)
# These are placeholders only as an entire value: `**** 1234`, and `***` in a Markdown text, are content.
_PLACEHOLDER_PATTERN = (
    r"\*{3,}|[•█]{3,}|REDACTED|\[Object\]|\[Array\]|\[Function(?:: [\w$]+| \(anonymous\))?\]"
    r"|\[object [A-Z]\w*\](?:,\[object [A-Z]\w*\])*+"
    rf"|(?i:(?:[\[<]{{1,2}}|\*{{3,}}|__)(?:{_MASK_WORDS}|{_SERIALIZER_WORDS})"
    r"(?:[:_][^\]>\n]{1,60})?(?:[\]>]{1,2}|\*{3,}|__))"
    r"|(?i:\((?:redacted|masked|hidden)\)|\{(?:redacted|masked|hidden)\})"
    r"|[\[<](?:EMAIL_ADDRESS|PHONE_NUMBER|CREDIT_CARD|IBAN_CODE|IP_ADDRESS|US_SSN|PERSON|LOCATION)[\]>]"
    r"|<+(?:fully masked|not serializable|non-serializable|unserializable|Recursion on)\b[^\n]{0,200}>"
)
_MAX_PLACEHOLDER_LENGTH = 2000
# A mask that keeps the format of a value: `xxxxxxxx`, `XXX-XX-XXXX`, `***@***.***`. A longer run is filler text.
_FORMAT_MASK_PATTERN = r"(?=.{4,64}$)\(?([xX*•●█])\1\1++(?:[-./@ )]{1,2}\1++)*+"
_OPAQUE_REPR_PATTERN = r"<(?:[\w.<>]+ object(?: at 0x[0-9a-fA-F]+)?|[\w.<> ]+ at 0x[0-9a-fA-F]+)>"
# How a value that `is_placeholder` or `is_opaque_repr` accepts can start, after its quote.
_START_PATTERN = (
    r"\(?(?:\*\*\*|xxx|XXX)|[<•●█]|\\{1,8}u(?:2022|25[cC][fF]|2588|003[cC])|\[\[?[A-Za-z]|RED|__"
    r"|[({](?i:redacted|masked|hidden)"
)
_starts_placeholder = re.compile(_START_PATTERN).match
# This starts with the possible first characters, so that the regex engine does not stop at every quote.
_search_quoted_placeholder = re.compile(rf"[({{*xX<•●█\\\[R_](?<=[\"'](?={_START_PATTERN}).)").search


def is_placeholder(text: str) -> bool:
    """Return whether all of `text` was written by a mask or a serializer instead of content."""
    if len(text) > _MAX_PLACEHOLDER_LENGTH:
        return False
    return is_redaction_placeholder(text) or bool(
        _starts_placeholder(text)
        and (re.fullmatch(_PLACEHOLDER_PATTERN, text) or re.fullmatch(_FORMAT_MASK_PATTERN, text))
    )


def is_opaque_repr(text: str) -> bool:
    """Return whether `text` is a default Python repr, which shows only the class of an object."""
    return len(text) <= _MAX_PLACEHOLDER_LENGTH and bool(re.fullmatch(_OPAQUE_REPR_PATTERN, text))


def may_encode_placeholder(text: str) -> bool:
    """Return whether the serialized value `text` may be or contain a placeholder. Most values need no other check."""
    return bool(_starts_placeholder(text) or _search_quoted_placeholder(text))


def is_redaction_placeholder(text: str) -> bool:
    """Return whether all of `text` is a placeholder for content that an instrumentation removed."""
    return _may_contain_placeholder(text) and bool(re.fullmatch(_REDACTION_PLACEHOLDER_PATTERN, text))


def contains_placeholder(text: str) -> bool:
    return _may_contain_placeholder(text) and bool(re.search(_REDACTION_PLACEHOLDER_PATTERN, text))


def _may_contain_placeholder(text: str) -> bool:
    return "REDACTED" in text or (
        ("[" in text or "<" in text or "(" in text)
        and ("redacted" in text or "<elided>" in text or "Scrubbed" in text or "truncated" in text[-60:].lower())
    )
