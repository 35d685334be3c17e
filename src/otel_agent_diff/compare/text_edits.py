"""List the words that changed in a system prompt, in tool definitions or in a user's message.

The result is empty unless both cards hold the text, which they do at content level `all`.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import UNSET

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.model import ConfigurationPart, TextEdit, WordRun
from otel_agent_diff.compare.word_diff import diff_words

_WINDOW_LENGTH = 100_000  # Characters that are compared after the first change.
_CONTEXT_LENGTH = 40
_SKIPPED = WordRun("skipped", "")


def list_text_edits(
    part: ConfigurationPart, baseline: RunCard, candidate: RunCard, digests: Sequence[str | None]
) -> list[TextEdit]:
    """List the edits between the two values of `part` that have `digests`. None means that a run has no such value."""
    old, new = _get_content(baseline, part, digests[0]), _get_content(candidate, part, digests[1])
    if old is None or new is None:
        return []
    if part != "tools":
        return list(_diff_values("", "", old or UNSET, new or UNSET))
    return [
        edit
        for name in sorted(old.keys() | new.keys())
        for edit in _diff_values(name, "", *_remove_envelopes(old.get(name, UNSET), new.get(name, UNSET)))
    ]


def _remove_envelopes(old: Any, new: Any) -> tuple[Any, Any]:
    """Return the `function` members of the definitions `old` and `new`, if they have nothing else but their type."""
    is_wrapped = all(type(value) is dict and value.keys() == {"type", "function"} for value in (old, new))
    return (old["function"], new["function"]) if is_wrapped and old["type"] == new["type"] else (old, new)


def _get_content(card: RunCard, part: ConfigurationPart, digest: str | None) -> Any:
    if digest is None:
        return {} if part == "tools" else ""
    if part == "input":
        return next((turn.user_message for turn in card.turns if turn.input == digest), None)
    return card.toolsets.get(digest) if part == "tools" else card.prompts.get(digest)


def _diff_values(tool: str, path: str, old: Any, new: Any) -> Iterator[TextEdit]:
    """Yield an edit for each field that differs. Lists, such as `required` and `enum`, are compared as JSON text."""
    if type(old) is dict and type(new) is dict:
        for key in old | new:
            yield from _diff_values(tool, f"{path}.{key}" if path else key, old.get(key, UNSET), new.get(key, UNSET))
    elif old is UNSET:
        yield TextEdit(tool, path, "added", [WordRun("added", _serialize_value(new))])
    elif new is UNSET:
        yield TextEdit(tool, path, "removed", [WordRun("removed", _serialize_value(old))])
    else:
        texts = (old, new) if type(old) is type(new) is str else (_encode_json(old), _encode_json(new))
        if texts[0] != texts[1]:
            yield TextEdit(tool, path, "changed", list(_diff_texts(*texts)))


def _serialize_value(value: Any) -> str:
    return value if type(value) is str else _encode_json(value)


def _encode_json(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


@lru_cache(maxsize=64)  # The cases of a suite usually share their prompts.
def _diff_texts(baseline: str, candidate: str) -> tuple[WordRun, ...]:
    segments = [segment for segment in diff_words(baseline, candidate, _WINDOW_LENGTH) if any(segment[:2])]
    runs: list[WordRun] = []
    for index, (removed, added, is_changed) in enumerate(segments):
        if is_changed:
            runs += WordRun("removed", removed), WordRun("added", added)
        else:
            runs += _abridge_context(removed, follows_change=index > 0, precedes_change=index < len(segments) - 1)
    if sum(len(segment.baseline) + len(segment.candidate) for segment in segments) < len(baseline) + len(candidate):
        runs.append(WordRun("truncated", ""))
    return tuple(run for run in runs if run.text or run.kind in ("skipped", "truncated"))


def _abridge_context(text: str, *, follows_change: bool, precedes_change: bool) -> list[WordRun]:
    """Keep the words of the unchanged `text` that are next to a change."""
    if len(text) <= _CONTEXT_LENGTH * (1 + (follows_change and precedes_change)):
        return [WordRun("same", text)]
    head = text[:_CONTEXT_LENGTH].rsplit(" ", 1)[0] if follows_change else ""
    tail = text[-_CONTEXT_LENGTH:].split(" ", 1)[-1] if precedes_change else ""
    return [WordRun("same", head), _SKIPPED, WordRun("same", tail)]
