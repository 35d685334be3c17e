"""Track where each id and timestamp of a run first appeared, and which result values a later call used.

This needs the whole run, so it is computed once, when the card is built, and the card keeps only the conclusions.
"""

from collections.abc import Sequence

import msgspec

from otel_agent_diff.card.model import Result
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.model import DynamicValue, ValueDigest
from otel_agent_diff.values.tokens import (
    CURRENT_TIME_CLASSES,
    ID_CLASSES,
    RANDOM_CLASS,
    TEMP_CLASSES,
    UNKNOWN_CLASS,
    UNLINKABLE_CLASSES,
    collect_tokens,
    get_last_key,
    get_token_class,
    get_token_digest,
    has_multiple_tokens,
    join_tokens,
    make_token,
    split_tokens,
)
from otel_agent_diff.values.visitor import NONCE_EVIDENCE
from otel_agent_diff.values.yielding import iter_releasing_gil

# A timestamp, and a sequence number that orders simultaneous events.
type EventTime = tuple[int, int]

_RUN_SPECIFIC_CLASSES = TEMP_CLASSES | {RANDOM_CLASS}


class Provenance(msgspec.Struct):
    """Collect the appearances and uses of values in one run, then resolve its arguments and results."""

    _hasher: Hasher
    _known_digests: set[str] = set()
    # Maps a `time` token that first appeared close to its span's time to its current-time token.
    _current_time_tokens: dict[str, str] = {}
    _generated_digests: set[str] = set()
    # The subset with evidence of being generated. The rest are only masked in results, as card format 1 defines.
    verified_digests: set[str] = set()
    _generated_classes: set[str] = set()
    _result_id_tokens: dict[str, None] = {}
    _last_use_by_digest: dict[str, EventTime] = {}

    def record_appearances(self, values: Sequence[DynamicValue], generated_classes: frozenset[str]) -> list[str]:
        """Record `values`, in order of time. Return the digests of new nonces and new ids in `generated_classes`."""
        new_digests: list[str] = []
        for _, token, evidence in iter_releasing_gil(values):
            digest = get_token_digest(token)
            if digest in self._known_digests:
                continue
            self._known_digests.add(digest)
            token_class = get_token_class(token)
            if evidence in CURRENT_TIME_CLASSES:
                self._current_time_tokens[token] = make_token(evidence, digest)
            elif token_class in generated_classes or (evidence == NONCE_EVIDENCE and token_class == RANDOM_CLASS):
                new_digests.append(digest)
                self._generated_digests.add(digest)
                self._generated_classes.add(token_class)
        return new_digests

    def record_use(self, arguments: ValueDigest, used_at: EventTime) -> None:
        for token in collect_tokens(arguments.fields.values()):
            self._last_use_by_digest[get_token_digest(token)] = used_at

    def resolve_arguments(self, arguments: ValueDigest) -> dict[str, str]:
        """Return the fields of `arguments`, with each timestamp classified by its first appearance."""
        fields, current_time_tokens = arguments.fields, self._current_time_tokens
        for path in {path for path, token, _ in arguments.dynamic_values if token in current_time_tokens}:
            fields[path] = join_tokens([current_time_tokens.get(token, token) for token in split_tokens(fields[path])])
        return fields

    def resolve_refined_arguments(self, arguments: ValueDigest) -> dict[str, str]:
        """Return the refined fields of `arguments`, with timestamps classified as by `resolve_arguments`."""
        return {
            path: join_tokens([self._current_time_tokens.get(token, token) for token in split_tokens(field)])
            for path, field in (arguments.refined_fields or {}).items()
        }

    def needs_all_fields(self, value: ValueDigest) -> bool:
        """Return whether `build_result` must see every field of the result of which `value` has the linked ones."""
        lists_result_ids = not self._generated_classes <= {RANDOM_CLASS}
        return lists_result_ids or any(self._is_run_specific(token) for _, token, _ in value.dynamic_values)

    def build_result(self, value: ValueDigest, returned_at: EventTime) -> Result:
        """Build the card's record of the result `value`, with the fields that a call used after `returned_at`."""
        fields = value.fields
        result = Result(
            value.fields_digest or self._hasher.hash_fields(fields),
            unordered=value.unordered_digest,
            is_partial=value.truncation_path is not None,
        )
        masked_fields = None
        for path, token, _ in iter_releasing_gil(value.dynamic_values):
            if path in fields and self._is_run_specific(token):
                if path not in result.loose:
                    masked_fields = masked_fields or dict(fields)
                    masked_fields[path], result.loose[path] = self.mask_run_specific(fields[path])
            elif get_token_class(token) in ID_CLASSES:
                self._result_id_tokens[token] = None
            elif get_token_class(token) == UNKNOWN_CLASS:
                result.is_partial = True
        if masked_fields:
            result.masked = self._hasher.hash_fields(masked_fields)
            result.has_hashed_keys = value.fields_digest is not None
            if result.unordered and not self.verified_digests.isdisjoint(
                map(get_token_digest, collect_tokens(result.loose.values()))
            ):
                result.unordered = self._compute_unordered_digest(fields, result.loose)
        if value.volatile_fields:
            result.volatile = sorted({get_last_key(path) for path in value.volatile_fields})
            fields = fields | value.volatile_fields
        last_use_by_digest = self._last_use_by_digest
        for path, field in iter_releasing_gil(fields.items()):
            if get_token_digest(field) in last_use_by_digest or has_multiple_tokens(field):
                used_tokens = [
                    self._current_time_tokens.get(token, token)
                    for token in split_tokens(field)
                    if self._is_used_after(token, returned_at)
                ]
                if used_tokens:
                    result.used[path] = join_tokens(used_tokens)
        return result

    def mask_run_specific(self, field: str) -> tuple[str, str]:
        """Return `field` with its run-specific tokens masked, and those tokens."""
        masked_tokens, run_specific_tokens = [], []
        for token in split_tokens(field):
            is_run_specific = self._is_run_specific(token)
            masked_tokens.append("" if is_run_specific else token)
            if is_run_specific:
                run_specific_tokens.append(self._current_time_tokens.get(token, token))
        return join_tokens(masked_tokens), join_tokens(run_specific_tokens)

    def list_result_ids(self) -> list[str]:
        """List the digests of the non-random ids in results that have the token class of a generated id."""
        classes = self._generated_classes - {RANDOM_CLASS}
        tokens = self._result_id_tokens if classes else ()
        return [get_token_digest(token) for token in tokens if get_token_class(token) in classes]

    def _compute_unordered_digest(self, fields: dict[str, str], loose: dict[str, str]) -> str:
        """Digest `fields` without list order, generated ids and current times, which only `loose` paths have."""
        masked_fields = fields | {
            path: join_tokens(
                token
                for token in split_tokens(fields[path])
                if token not in self._current_time_tokens and get_token_digest(token) not in self.verified_digests
            )
            for path in loose
        }
        return self._hasher.hash_short(_serialize_unordered(masked_fields))

    def _is_run_specific(self, token: str) -> bool:
        return (
            token in self._current_time_tokens
            or get_token_class(token) in _RUN_SPECIFIC_CLASSES
            or get_token_digest(token) in self._generated_digests
        )

    def _is_used_after(self, token: str, returned_at: EventTime) -> bool:
        last_use = self._last_use_by_digest.get(get_token_digest(token))
        return last_use is not None and last_use > returned_at and get_token_class(token) not in UNLINKABLE_CLASSES


def _serialize_unordered(fields: dict[str, str]) -> str:
    """Return a canonical form of `fields`, by path, that is the same for every order of their lists' items."""
    parts = []
    items_by_list: dict[str, dict[str, dict[str, str]]] = {}
    for path, field in fields.items():
        list_path, bracket, remainder = path.partition("[")
        if bracket:
            index, _, item_path = remainder.partition("]")
            items_by_list.setdefault(list_path, {}).setdefault(index, {})[item_path] = field
        else:
            parts.append(f"{path}={field}")
    for list_path, items in items_by_list.items():
        parts.append(f"{list_path}[{','.join(sorted(map(_serialize_unordered, items.values())))}]")
    return "{" + ",".join(parts) + "}"
