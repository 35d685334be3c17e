"""Find the JSON document that a model's message delivers as its answer, and digest it field by field.

The document may be bare or fenced, and may follow the model's reasoning. One that is only quoted in the middle of a
longer text is an example, not the answer.
"""

import re
from collections.abc import Iterator

from msgspec import UNSET

from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.parsing import parse_value

# The document is digested under this key. Unlike a tool's parameters, its top-level keys may be data.
ANSWER_KEY = "answer"

_MAX_TRAILING_LENGTH = 200  # A closing remark after the document.
_FENCE = "```"
_FENCE_LANGUAGE_PATTERN = r"(?i)\Ajson[c5]?"
_OBJECT_START_PATTERN = r"(?:\n|(?i:answer|result|output)(?::\*{0,2} ?|>)|</think>)(?=\{)"


def digest_structured_answer(text: str, digester: Digester, start_ns: int, end_ns: int) -> ValueDigest | None:
    """Digest the document in `text`, without retaining it. Blank text has no fields, and other text gives None."""
    if text.isspace():
        return ValueDigest({}, {}, [])
    if digest := digester.digest_arguments(extract_answer_json(text), start_ns, end_ns):
        digest.content = UNSET  # It is the model's text, which has a content level of its own.
    return digest


def extract_answer_json(text: str) -> str | None:
    """Return the document in `text` as the member `ANSWER_KEY` of an object, which is unclosed if it is truncated."""
    if "{" not in text and "[" not in text:
        return None
    for document, may_be_truncated in _iter_documents(text.strip().removeprefix("\ufeff")):
        if document.startswith(("{", "[")):
            data, is_truncated = parse_value(document)
            if type(data) in (dict, list) and (may_be_truncated or not is_truncated):
                return f'{{"{ANSWER_KEY}":{document}{"" if is_truncated else "}"}'
    return None


def _iter_documents(text: str) -> Iterator[tuple[str, bool]]:
    """Yield at most five parts of `text` that may be the document, each with whether it extends to the end."""
    yield text, True
    segments = text.split(_FENCE)
    if len(segments) % 2 == 0:
        yield _strip_fence_language(segments[-1]), True
    elif len(segments) > 1 and len(segments[-1]) <= _MAX_TRAILING_LENGTH:
        yield _strip_fence_language(segments[-2]), False
    if len(segments) > 3 and len(segments[-1]) <= _MAX_TRAILING_LENGTH:  # A string in the document may hold a fence.
        yield _strip_fence_language(_FENCE.join(segments[1:-1])), False
    end = text.rfind("}") + 1
    if end and len(text) - end <= _MAX_TRAILING_LENGTH and _FENCE not in text[end:]:
        starts = [match.end() for match in re.finditer(_OBJECT_START_PATTERN, text)] or [0]
        for start in dict.fromkeys([0 if text[0] == "{" else starts[0], starts[-1]]):
            if text[start] == "{":
                yield text[start:end], False


def _strip_fence_language(block: str) -> str:
    return re.sub(_FENCE_LANGUAGE_PATTERN, "", block).strip()
