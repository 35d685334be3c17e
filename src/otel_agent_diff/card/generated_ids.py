"""Decide which values a call generated: the ids of what it created, its commit hashes and its pagination cursors."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial

from otel_agent_diff.card.model import Step
from otel_agent_diff.card.ordering import is_read_only_step
from otel_agent_diff.card.steps import StepDraft, collect_run_argument_digests
from otel_agent_diff.values.classification import split_words
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.identifiers import (
    CATALOG_PREFIXES,
    IdForm,
    find_lookup_nouns,
    list_nouns,
    may_name_catalog_entry,
    names_created_entity,
    names_existing_entity,
    names_selected_entity,
)
from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.tokens import (
    ID_CLASS,
    NUMERIC_CLASSES,
    RANDOM_CLASS,
    SERIAL_CLASS,
    TEXT_CLASS,
    UNLINKABLE_CLASSES,
    get_first_token,
    get_last_key,
    get_token_class,
    get_token_digest,
    join_tokens,
    make_token,
    split_tokens,
)

_CURSOR_NAME_PATTERN = (
    r"(.*_)?(cursor|marker|scroll_id|(page|paging|pagination|continuation|next)_token)|continuation"
    r"|next|after|offset|starting_after|(next_)?page|next_(page_)?(link|url)"
)
_COMMIT_HASH_KEYS = frozenset({"sha", "hash", "commit", "oid", "commit_sha", "commit_hash"})


def record_generated_ids(drafts: Sequence[StepDraft], hasher: Hasher) -> None:
    """Remove from each step's `new_ids` those that its result only looked up or named, and set its `id_forms`."""
    earlier_results: list[ValueDigest] = []
    earlier_digests: set[str] = set()
    get_argument_digests = cache(partial(collect_run_argument_digests, drafts))
    for draft in sorted(drafts, key=lambda draft: draft.call.start_time):
        step, result = draft.step, draft.result
        if not result:
            continue
        if step.new_ids:
            # An earlier result may have had the id in a field that is not named as one. A number is no evidence.
            while result.id_forms and earlier_results:
                earlier_digests.update(
                    get_token_digest(field)
                    for field in earlier_results.pop().fields.values()
                    if get_token_class(field) == TEXT_CLASS
                )
            _filter_new_ids(step, draft.arguments, result, earlier_digests, hasher)
            if len(step.new_ids) > 1:
                _remove_selected_ids(step, draft.arguments, result, get_argument_digests)
        earlier_results.append(result)


def _filter_new_ids(
    step: Step, arguments: ValueDigest | None, result: ValueDigest, earlier_digests: set[str], hasher: Hasher
) -> None:
    nonces = {get_token_digest(token) for _, token, _ in arguments.dynamic_values} if arguments else set()
    new_ids, is_read = set(step.new_ids) - nonces, is_read_only_step(step)
    returned_ids, generated_ids = set(), set()
    for path, token, _ in result.dynamic_values:
        if (digest := get_token_digest(token)) not in new_ids:
            continue
        returned_ids.add(digest)
        default_form = IdForm.SERIAL if get_token_class(token) == SERIAL_CLASS else IdForm.RANDOM
        form, constant_digest = result.id_forms.get(digest, (default_form, ""))
        if is_read or form is IdForm.WORD or (constant_digest and digest in earlier_digests):
            continue
        if form is not IdForm.SERIAL:
            is_generated = not names_existing_entity(path, step.name)
        elif (
            constant_digest
            and may_name_catalog_entry(path, step.name)
            and constant_digest in _digest_catalog_prefixes(hasher)
        ):
            is_generated = False
        else:
            is_generated = names_created_entity(path, step.name)
        if is_generated:
            generated_ids.add(digest)
            if constant_digest:
                step.id_forms[digest] = constant_digest
    step.new_ids = [digest for digest in step.new_ids if digest in generated_ids or digest not in returned_ids]


def _remove_selected_ids(
    step: Step, arguments: ValueDigest | None, result: ValueDigest, get_argument_digests: Callable[[], set[str]]
) -> None:
    """Remove from `new_ids` each id that a later call acts on, and that `step` selected for the record it created.

    An id that no call uses stays: it affects nothing, and fixtures that are regenerated for each run change it.
    """
    new_ids, own_ids, selected_ids = set(step.new_ids), set[str](), set[str]()
    lookup_nouns = find_lookup_nouns(arguments.fields if arguments else ())
    for path, token, _ in result.dynamic_values:
        if (digest := get_token_digest(token)) not in new_ids:
            continue
        if names_selected_entity(path, step.name, lookup_nouns):
            selected_ids.add(digest)
        elif names_created_entity(path, step.name):
            own_ids.add(digest)
    if own_ids and (selected_ids := selected_ids - own_ids):
        selected_ids &= get_argument_digests()
        step.new_ids = [digest for digest in step.new_ids if digest not in selected_ids]


@lru_cache(maxsize=8)
def _digest_catalog_prefixes(hasher: Hasher) -> frozenset[str]:
    return frozenset(map(hasher.hash_short, CATALOG_PREFIXES))


def find_commit_fields(draft: StepDraft) -> dict[str, tuple[str, str]]:
    """Return, by path, each result field that reports a new commit: its tokens without the hashes, and the hashes."""
    result, tool_words = draft.result, list_nouns(draft.step.name)
    if not result or not (result.commit_fields or "commit" in tool_words) or is_read_only_step(draft.step):
        return {}
    draft.unpack_result()
    result = draft.result or result
    fields = dict(result.commit_fields or {})
    if tool_words[:1] == ("commit",) or tool_words[-2:] in (("git", "commit"), ("create", "commit")):
        for path, field in result.fields.items():
            template, *dynamic_tokens = split_tokens(field)
            if path in fields or "parent" in path or get_token_class(template) in UNLINKABLE_CLASSES:
                continue
            if "_".join(split_words(get_last_key(path))) in _COMMIT_HASH_KEYS and not dynamic_tokens:
                fields[path] = "", make_token(ID_CLASS, get_token_digest(field))
            elif list(map(get_token_class, dynamic_tokens)) == [RANDOM_CLASS] and not path:
                fields[path] = template, dynamic_tokens[0]
    return fields


def find_cursors(drafts: Sequence[StepDraft], hasher: Hasher) -> Iterator[tuple[StepDraft, str, StepDraft, str, str]]:
    """Yield each cursor that was passed back: the call and path that returned it, those that took it, and its token.

    A cursor is one token, however many random parts its text happens to have.
    """
    uses: dict[str, list[tuple[StepDraft, str]]] = {}
    for draft in drafts:
        for path, field in draft.arguments.fields.items() if draft.arguments else ():
            if _is_cursor_path(path) and _may_be_opaque(field):
                uses.setdefault(_get_value_key(field), []).append((draft, path))
    for draft in sorted(drafts, key=lambda draft: draft.call.start_time) if uses else ():
        for path, field in (draft.result.fields | draft.result.volatile_fields).items() if draft.result else ():
            if _is_cursor_path(path):
                key = _get_value_key(field)
                later_uses = uses.pop(key, [])
                # A value that was passed before it was returned is an echo.
                if all(use.call.start_time >= draft.call.start_time and use is not draft for use, _ in later_uses):
                    token = make_token(ID_CLASS, hasher.hash_short("\0cursor" + key))
                    yield from ((draft, path, use, use_path, token) for use, use_path in later_uses)


def quote_cursor(token: str, hasher: Hasher) -> str:
    """Return the entry of `Step.quoted_ids` for an argument that is the cursor `token`."""
    return join_tokens([make_token(TEXT_CLASS, hasher.hash_short("\0cursor")), token])


@lru_cache(maxsize=16_384)
def _is_cursor_path(path: str) -> bool:
    return bool(re.fullmatch(_CURSOR_NAME_PATTERN, "_".join(split_words(get_last_key(path)[-100:]))))


def _may_be_opaque(field: str) -> bool:
    """Return False for a number, which is an offset or a page number, and for a constant."""
    token_class = get_token_class(get_first_token(field))
    return token_class not in NUMERIC_CLASSES and token_class not in UNLINKABLE_CLASSES


def _get_value_key(field: str) -> str:
    return "".join(map(get_token_digest, split_tokens(field)))
