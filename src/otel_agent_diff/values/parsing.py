"""Parse recorded values into plain data.

JSON, a Python repr and a structured attribute give the same data. Nothing is evaluated. The data is always a new
copy, so callers may mutate it.
"""

__lazy_modules__ = ["ast", "warnings"]

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched
from typing import Any

import msgspec

from otel_agent_diff.values.classification import is_credential_name
from otel_agent_diff.values.redaction import redact_quoted_fields
from otel_agent_diff.values.yielding import SLICE_LENGTH, gil_release_hook, iter_releasing_gil, release_gil_if_due

MAX_REPR_LENGTH = 1_000_000  # Python's parser needs about 100 times its input in memory.
EMBEDDED_START_CHARACTERS = "{[ \n"  # `parse_embedded` is applied only to a text that starts with one of these.

_MAX_SPLIT_DEPTH = 3  # Each level scans its text again.
_ITEMS_PER_PART = 256
_UNPARSABLE = object()
_REPR_CONSTANTS = {"True": True, "False": False, "None": None}
_starts_with_container = re.compile(
    r"""\s*(?:\{\s*["'}\d]|\[\s*(?:["'{\[(\]\d-]|[tT]rue|[fF]alse|null|None|NaN))"""
).match
_LONE_SURROGATE_PATTERN = r"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\(u[dD][89a-fA-F]\w\w)"
_COMMENT_OR_LITERAL_PATTERN = r"""(?s)(#[^\n]*)|(")(?:[^"\\]++|\\.)*+"|(')(?:[^'\\]++|\\.)*+'|\d+"""
_STRING_OR_DELIMITER_PATTERN = r"""(?s)"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|["'{}\[\],]"""


def _convert_to_builtin(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Sequence) else str(value)


_decode_whole = msgspec.json.Decoder().decode
_split_json = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw] | str | int | float | bool | None).decode
_encode_json = msgspec.json.Encoder(enc_hook=_convert_to_builtin, order="deterministic").encode


def parse_value(raw: object) -> tuple[Any, bool]:
    """Return the data that `raw` encodes, and whether `raw` was truncated. Unparsable text is returned as a string."""
    if not isinstance(raw, str):
        raw = serialize_value(raw)
    try:
        data = _decode_json(raw)
        is_quoted = True
    except (ValueError, RecursionError):
        data, is_quoted = escape_surrogates(raw), False
    if type(data) is not str:
        return data, False
    if not _starts_with_container(data):
        return _REPR_CONSTANTS.get(data, data), False
    if (parsed := _parse_container(data)) is not _UNPARSABLE:
        # An instrumentation's formatting is irrelevant, but a comment shows that the text is a user's document.
        is_document = is_quoted or ("#" in data and "#" in strip_literals(data))
        return (parse_embedded(data) if is_document else parsed), False
    for repaired_text in _repair_truncation(data):
        if (parsed := _parse_container(repaired_text)) is not _UNPARSABLE:
            return parsed, True
    return redact_quoted_fields(data), False


def parse_embedded(text: str) -> Any:
    """Return the object or list that `text` encodes as strict JSON or an exact repr, or else `text` itself.

    Parsing is strict because `text` may be a file's content, in which a comment or a trailing comma is a change.
    """
    if not _starts_with_container(text):
        return text
    if (data := _parse_container(text, strict=True)) is not _UNPARSABLE:
        return data
    quoted_names = re.findall(r"""["']([\w-]{1,64})(?=["'])""", text)
    has_credential = any(map(is_credential_name, quoted_names))
    if has_credential and (data := _parse_container(text)) is not _UNPARSABLE:
        # Credentials can be removed reliably only from parsed data.
        return {"$data": data, "$spelling": strip_literals(text)}
    return redact_quoted_fields(text)


def serialize_value(raw: object) -> str:
    """Return `raw` unchanged if it is a string, and otherwise as JSON."""
    if isinstance(raw, str):
        return raw
    try:
        return _encode_json(raw).decode()
    except UnicodeEncodeError:
        return json.dumps(raw, default=_convert_to_builtin)


def escape_surrogates(text: str) -> str:
    """Replace the lone surrogates in `text`, which UTF-8 cannot encode, with backslash escapes."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def escape_json_surrogates(json_text: str) -> str:
    """Escape the backslash of each lone surrogate escape in `json_text`. Truncation inside an emoji produces one."""
    return re.sub(_LONE_SURROGATE_PATTERN, lambda match: match[1] or "\\\\" + match[2], json_text)


def strip_literals(text: str, *, keep_comments: bool = True) -> str:
    """Return `text` with its strings emptied and its digits removed, which leaves its syntax and comments."""
    return re.sub(
        _COMMENT_OR_LITERAL_PATTERN,
        lambda match: (keep_comments and match[1]) or (match[2] or match[3] or "") * 2,
        text,
    )


def _decode_json(document: str | bytes | msgspec.Raw, depth: int = 0) -> Any:
    """Decode `document`, in parts if it is long and this thread must release the GIL often."""
    if len(document) <= SLICE_LENGTH or depth == _MAX_SPLIT_DEPTH or not gil_release_hook.get():
        return _decode_whole(document)
    parts = _split_json(document)
    release_gil_if_due()
    if type(parts) is dict:
        return {key: _decode_json(part, depth + 1) for key, part in iter_releasing_gil(parts.items())}
    if type(parts) is not list:
        return parts
    items = []
    for batch in iter_releasing_gil(batched(parts, _ITEMS_PER_PART, strict=False)):
        items += _decode_whole(b"[%b]" % b",".join(batch))
    return items


def _parse_container(text: str, *, strict: bool = False) -> Any:
    """Return the result of the first parser that accepts `text`, or `_UNPARSABLE`."""
    for parser in _STRICT_PARSERS if strict else _LENIENT_PARSERS:
        try:
            return parser(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return _UNPARSABLE


def _parse_simple_repr(text: str) -> Any:
    """Parse a repr without escapes or double quotes by rewriting it as JSON, which is faster than `ast`."""
    if '"' in text or "\\" in text or "\0" in text:
        raise ValueError
    segments = text.split("'")
    release_gil_if_due()
    unquoted = "\0".join(segments[::2]).replace("True", "true").replace("False", "false").replace("None", "null")
    release_gil_if_due()
    segments[::2] = unquoted.split("\0")
    return _decode_json('"'.join(segments))


def _parse_exact_simple_repr(text: str) -> Any:
    if repr(data := _parse_simple_repr(text)) != text:
        raise ValueError
    return data


def _parse_stdlib_json(text: str, *, strict: bool = False) -> Any:
    """Parse JSON that msgspec rejects: NaN, lone surrogates and, unless `strict`, raw control characters."""
    return json.loads(escape_json_surrogates(text), strict=strict, parse_constant=str)


def _parse_repr(text: str, *, strict: bool = False) -> Any:
    if len(text) > MAX_REPR_LENGTH:
        return _UNPARSABLE
    with warnings.catch_warnings(action="ignore"):  # An invalid escape sequence emits a SyntaxWarning.
        value = ast.literal_eval(text.strip())
    # Compare character counts, because `pprint` adds whitespace and sets are unordered.
    if strict and Counter("".join(text.split())) != Counter("".join(repr(value).split())):
        return _UNPARSABLE
    return _decode_json(_encode_json(value))


_Parsers = tuple[Callable[[str], Any], ...]
_LENIENT_PARSERS: _Parsers = (_decode_json, _parse_simple_repr, _parse_stdlib_json, _parse_repr)
_STRICT_PARSERS: _Parsers = (
    _decode_json,
    _parse_exact_simple_repr,
    partial(_parse_stdlib_json, strict=True),
    partial(_parse_repr, strict=True),
)


def _repair_truncation(text: str) -> list[str]:
    """Return possible completions of the truncated container `text`, longest first, or none if it is closed."""
    closing_brackets: list[str] = []
    open_quote = ""
    complete_length = 0
    for delimiter in re.finditer(_STRING_OR_DELIMITER_PATTERN, text):
        match delimiter[0]:
            case "{" | "[":
                closing_brackets.append("}" if delimiter[0] == "{" else "]")
                complete_length = delimiter.end()
            case "}" | "]":
                if len(closing_brackets) < 2:
                    return []
                closing_brackets.pop()
                complete_length = delimiter.end()
            case ",":
                complete_length = delimiter.start()
            case '"' | "'":
                open_quote = delimiter[0]
                break
    suffix = "".join(reversed(closing_brackets))
    without_partial_escape = text[:-6] + re.sub(r"\\(?:u\w{0,3})?$", "", text[-6:])
    return [text + open_quote + suffix, without_partial_escape + open_quote + suffix, text[:complete_length] + suffix]
