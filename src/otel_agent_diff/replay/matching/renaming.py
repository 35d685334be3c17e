"""Pair the volatile values of a recorded run with those of its replay, one to one, and rewrite text accordingly."""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import msgspec

from otel_agent_diff.protocols.registry import is_opaque_field
from otel_agent_diff.replay.matching.volatile_values import (
    LABEL_CONTEXT_LENGTH,
    TOKEN_PATTERN,
    RunClock,
    ValueKind,
    classify_pair,
    get_label,
    is_id_label,
)
from otel_agent_diff.values.classification import split_words

_MIN_ALIAS_LENGTH = 8
_LABEL_CONTEXT_TOKENS = 4
# These identify something wherever they occur. Other kinds may equal an unrelated value by chance.
_UNIQUE_KINDS = frozenset({"id", "path", "serial"})
_find_labelled_numbers = re.compile(r"(?<![\w-])([\w-]++)(?<=[iI][dD])[\\\"' :=#]++(\d++)").findall
_has_labelled_number = re.compile(r"[dD][\\\"' :=#]++\d").search  # A faster, necessary condition.
_split_segments = re.compile(r"([-_])").split


class Binding(msgspec.Struct, frozen=True):
    """A recorded value and the value that replaces it in the replay."""

    kind: ValueKind
    recorded: str
    replayed: str
    scope: str = ""  # The label of a value that is not unique, such as `order_id`.
    needs_calibration: bool = True

    @property
    def calibration_key(self) -> str:
        """The string that `Recording.calibration` stores for this value."""
        digest = sha256(f"{self.scope}\0{self.recorded}".encode(errors="surrogatepass")).hexdigest()
        return digest[:16]


class Renaming:
    """The values that a replay has renamed so far."""

    def __init__(self, calibration: Iterable[str] | None) -> None:
        """Permit the renaming of the values in `calibration`, or of any volatile value if it is None."""
        self.calibration = None if calibration is None else frozenset(calibration)
        self.replayed_by_recorded: dict[tuple[str, str], str] = {}  # By scope and value.
        self.recorded_by_replayed: dict[tuple[str, str], str] = {}
        self.unique_tokens: set[str] = set()  # Both sides of each binding of a unique kind.
        self._replacements: dict[str, str] = {}
        self._number_replacements: dict[str, dict[str, str]] = {}  # By recorded value, then by scope.
        self._unchanged_tokens: set[str] = set()
        self._unchanged_numbers: set[tuple[str, str]] = set()  # With their labels.
        self._unchanged_texts: list[str] = []  # Tokenized on demand, which a replay without renaming never needs.

    @property
    def has_replacements(self) -> bool:
        return bool(self._replacements or self._number_replacements)

    def is_unchanged(self, token: str) -> bool:
        """Return whether `token` has occurred at the same position of a recorded and a replayed request."""
        self._index_unchanged_texts()
        return token in self._unchanged_tokens

    def find_number_replacement(self, number: str, label: str) -> str | None:
        """Return the replacement of the serial `number` in the field `label`, if that names the same entity."""
        if not (by_scope := self._number_replacements.get(number)) or not is_id_label(label):
            return None
        if label in by_scope:
            return by_scope[label]
        self._index_unchanged_texts()
        if (label, number) in self._unchanged_numbers:  # Another entity has the same number.
            return None
        return next((value for scope, value in reversed(by_scope.items()) if _is_same_entity(scope, label)), None)

    def _index_unchanged_texts(self) -> None:
        while self._unchanged_texts:
            text = self._unchanged_texts.pop()
            self._unchanged_tokens.update(TOKEN_PATTERN.findall(text))
            self._unchanged_numbers.update(_list_labelled_numbers(text))

    def commit(self, unifier: "Unifier") -> None:
        self._unchanged_texts += unifier.unchanged_texts
        self._unchanged_tokens |= unifier.unchanged_tokens
        self.add_bindings(unifier.bindings)

    def add_bindings(self, bindings: list[Binding]) -> None:
        for binding in bindings:
            recorded, replayed = binding.recorded, binding.replayed
            if binding.kind in _UNIQUE_KINDS or binding.kind == "number":
                self.replayed_by_recorded[binding.scope, recorded] = replayed
                self.recorded_by_replayed[binding.scope, replayed] = recorded
            if binding.kind in _UNIQUE_KINDS:
                self.unique_tokens |= {recorded, replayed}
                if not binding.needs_calibration:
                    continue  # No response holds a call id that the client generated.
                self._replacements[recorded] = replayed
                for recorded_part, replayed_part in _list_aliases(binding):
                    self._replacements.setdefault(recorded_part, replayed_part)
            elif binding.kind == "number":
                self._number_replacements.setdefault(recorded, {})[binding.scope] = replayed
            elif binding.kind != "duration" and not self.is_unchanged(recorded):
                self._replacements[recorded] = replayed

    def rewrite_text(self, text: str, key: str = "") -> str:
        """Replace the recorded values in `text`, the value of the field `key`, with their replayed values."""

        def replace_token(match: re.Match[str]) -> str:
            token = match[0]
            if token in self._replacements:
                return self._replacements[token]
            if token in self._number_replacements:
                label = get_label(text[max(0, match.start() - LABEL_CONTEXT_LENGTH) : match.start()], key)
                return self.find_number_replacement(token, label) or token
            if len(token) <= _MIN_ALIAS_LENGTH:
                return token
            if token.startswith("/") and (parts := token.partition("/test_"))[0] and parts[1]:
                return self.rewrite_text(parts[0]) + "".join(parts[1:])  # Its parent may be a renamed directory.
            # A model may embed an id in a longer name, such as `report_ID`.
            return "".join(self._replacements.get(segment, segment) for segment in _split_segments(token))

        return TOKEN_PATTERN.sub(replace_token, text)


class Unifier:
    """One attempt to match two requests. It changes `renaming` only when it is committed."""

    def __init__(self, renaming: Renaming, clocks: tuple[RunClock, RunClock]) -> None:
        self.bindings: list[Binding] = []
        self.unchanged_texts: list[str] = []
        self.unchanged_tokens: set[str] = set()  # Those of the texts that differ.
        self.generated_call_ids: list[str] = []  # The recorded ones, in the value that is being compared.
        self._renaming = renaming
        self._clocks = clocks
        self._replayed_by_recorded: dict[tuple[str, str], str] = {}
        self._recorded_by_replayed: dict[tuple[str, str], str] = {}

    def unify_values(self, recorded: Any, replayed: Any, key: str = "") -> bool:
        """Return whether the JSON values are equal up to a permitted renaming. `key` names their field."""
        value_type = type(recorded)
        if value_type in (int, float) and type(replayed) in (int, float):
            if recorded != replayed:
                return self.unify_texts(repr(recorded), repr(replayed), key)
            if key.endswith(("id", "Id", "ID")):
                self.unchanged_texts.append(f"{key}:{recorded}")
            return True
        if value_type is not type(replayed):
            return False
        if value_type is str:
            return self.unify_texts(recorded, replayed, key)
        if value_type is list:
            return len(recorded) == len(replayed) and all(
                self.unify_values(*items, key) for items in zip(recorded, replayed, strict=True)
            )
        return self._unify_objects(recorded, replayed) if value_type is dict else bool(recorded == replayed)

    def unify_texts(self, recorded: str, replayed: str, key: str = "") -> bool:
        if recorded == replayed:
            self.unchanged_texts.append(f"{key}:{recorded}" if recorded.isdigit() else recorded)
            unique_tokens = self._renaming.unique_tokens
            return not unique_tokens or unique_tokens.isdisjoint(TOKEN_PATTERN.findall(recorded))
        # Tokens are at odd indexes, and the separators between them at even ones.
        recorded_parts, replayed_parts = TOKEN_PATTERN.split(recorded), TOKEN_PATTERN.split(replayed)
        if recorded_parts[::2] != replayed_parts[::2]:
            return False
        unchanged_tokens = []
        is_call_id = recorded in self.generated_call_ids and key.lower().endswith("id")
        for index in range(1, len(recorded_parts), 2):
            if recorded_parts[index] == replayed_parts[index]:
                unchanged_tokens.append(recorded_parts[index])
                continue
            label = get_label("".join(recorded_parts[max(0, index - _LABEL_CONTEXT_TOKENS) : index]), key)
            if not self._bind_tokens(recorded_parts[index], replayed_parts[index], label, is_call_id):
                return False
        self.unchanged_tokens.update(unchanged_tokens)
        labelled_numbers = set(_list_labelled_numbers(recorded)).intersection(_list_labelled_numbers(replayed))
        self.unchanged_texts += map(":".join, labelled_numbers)
        return self._renaming.unique_tokens.isdisjoint(unchanged_tokens)

    def is_one_to_one(self) -> bool:
        """Return whether no value that this attempt renames also occurs in it unchanged."""
        tokens = {token for b in self.bindings if b.kind in _UNIQUE_KINDS for token in (b.recorded, b.replayed)}
        texts = self.unchanged_texts if tokens else []
        return tokens.isdisjoint(self.unchanged_tokens) and all(
            tokens.isdisjoint(TOKEN_PATTERN.findall(text)) for text in texts
        )

    def _unify_objects(self, recorded: dict[str, Any], replayed: dict[str, Any]) -> bool:
        if len(recorded) != len(replayed):
            return False
        new_keys = (key for key in replayed if key not in recorded)
        for key, value in recorded.items():
            replayed_key = key if key in replayed else next(new_keys)
            if replayed_key != key and not self.unify_texts(key, replayed_key):
                return False
            if is_opaque_field(recorded, key):
                if value != replayed[replayed_key]:
                    return False
            elif not self.unify_values(value, replayed[replayed_key], key):
                return False
        return True

    def _bind_tokens(self, recorded: str, replayed: str, label: str, is_call_id: bool) -> bool:
        renaming = self._renaming
        if renaming.replayed_by_recorded.get(("", recorded)) == replayed:
            return True
        kind = "id" if is_call_id else classify_pair(recorded, replayed, label, self._clocks)
        if kind == "number" and replayed == renaming.find_number_replacement(recorded, label):
            return True
        if kind is None:
            return False
        scope = label if kind in ("number", "duration") else ""
        binding = Binding(kind, recorded, replayed, scope, needs_calibration=kind != "clock" and not is_call_id)
        is_restricted = binding.needs_calibration and renaming.calibration is not None
        if is_restricted and binding.calibration_key not in (renaming.calibration or ()):
            return False
        if kind in _UNIQUE_KINDS and (renaming.is_unchanged(recorded) or renaming.is_unchanged(replayed)):
            return False
        if (kind in _UNIQUE_KINDS or kind == "number") and not self._reserve_pair(binding):
            return False
        self.bindings.append(binding)
        return True

    def _reserve_pair(self, binding: Binding) -> bool:
        """Return whether neither value of `binding` is paired with a third one, and prevent that from now on."""
        recorded_key, replayed_key = (binding.scope, binding.recorded), (binding.scope, binding.replayed)
        return (
            self._renaming.replayed_by_recorded.get(recorded_key, binding.replayed) == binding.replayed
            and self._renaming.recorded_by_replayed.get(replayed_key, binding.recorded) == binding.recorded
            and self._replayed_by_recorded.setdefault(recorded_key, binding.replayed) == binding.replayed
            and self._recorded_by_replayed.setdefault(replayed_key, binding.recorded) == binding.recorded
        )


def _list_labelled_numbers(text: str) -> list[tuple[str, str]]:
    """Return the label and digits of each number in `text` that follows a word such as `user_id`."""
    return _find_labelled_numbers(text) if _has_labelled_number(text) else []


def _is_same_entity(label: str, other_label: str) -> bool:
    """Return whether two labels may name one id, as `id`, `orderId` and `order_id` do, unlike `user_id`."""
    nouns, other_nouns = split_words(label)[-2:-1], split_words(other_label)[-2:-1]
    return not nouns or not other_nouns or nouns == other_nouns


def _list_aliases(binding: Binding) -> list[tuple[str, str]]:
    """Return the parts of a value that a response may quote alone: a path's last name, or an id without its prefix."""
    names = [value.rpartition("/")[2] for value in (binding.recorded, binding.replayed)]
    suffixes = [_split_segments(name)[-1] for name in names]
    return [(old, new) for old, new in (names, suffixes) if len(old) == len(new) >= _MIN_ALIAS_LENGTH and old != new]
