"""Count what the good runs of one case show about their writes, without comparing cards.

Evidence is additive over cases, so that of one run can be removed by counting only its case again.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from enum import Enum, auto
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.compare.call_order import collect_argument_digests
from otel_agent_diff.compare.prose import may_be_reworded
from otel_agent_diff.compare.reconciliation import apply_refined_arguments
from otel_agent_diff.compare.rules import is_effect
from otel_agent_diff.policy.patterns import generalize_indexes
from otel_agent_diff.values.classification import is_prose
from otel_agent_diff.values.tokens import (
    CURRENT_TIME_CLASSES,
    PROSE_CLASS,
    RANDOM_CLASS,
    TEMP_CLASS,
    TEXT_CLASS,
    UNKNOWN_CLASS,
    collect_tokens,
    get_first_token,
    get_token_class,
    get_token_digest,
    join_tokens,
    split_tokens,
)

_NOISE_CLASSES = CURRENT_TIME_CLASSES | {TEMP_CLASS}
_LIST_MARKER = re.compile(r"^ {0,8}(?:[-*\u2022]|\d{1,3}\.) (?:[\d/.]{1,8} )?", re.MULTILINE)  # With any quantity.
_get_pattern = lru_cache(maxsize=16_384)(generalize_indexes)


class FactKind(Enum):
    """What a `Fact` states. The first group is counted in runs, and the second in cases."""

    VALUE_CLASS = auto()  # The field has a value of the token class `detail`.
    DECLARED_WRITE = auto()  # The arguments or the `readOnlyHint` of a call show that it writes.
    PRECEDES = auto()  # A call precedes a call of the tool `detail` with which it shares an argument value.

    COUNT_DIFFERS = auto()
    PRESENCE_DIFFERS = auto()  # One run calls the tool and another does not.
    ORDER_DIFFERS = auto()
    NULL_OR_ABSENT = auto()
    LIST_ORDER_DIFFERS = auto()
    VALUE_DIFFERS = auto()
    SOLE_VALUE_DIFFERS = auto()  # As `VALUE_DIFFERS`, for the only argument of a call that does not end the run.
    RANDOM_ID_DIFFERS = auto()


class Fact(NamedTuple):
    kind: FactKind
    tool: str = ""
    field: str = ""  # A pattern.
    detail: str = ""


type Evidence = Counter[Fact]
type _FieldKey = tuple[str, str]  # Tool name and field pattern.


class RunProfile:
    """The writes of one run, indexed for `collect_evidence`."""

    def __init__(self, card: RunCard) -> None:
        self.card = card
        steps = apply_refined_arguments(card).tools
        writes_by_index = {index: step for index, step in enumerate(steps) if is_effect(step)}
        writes = writes_by_index.values()
        self.tools = {step.name for step in steps}
        self.write_counts = Counter(step.name for step in writes)
        self.facts = set(_find_precedences(writes))
        self.values: dict[_FieldKey, set[str]] = defaultdict(set)
        self.null_fields: set[_FieldKey] = set()
        self.sole_fields: set[_FieldKey] = set()
        self.list_orders: dict[tuple[_FieldKey, tuple[str, ...]], tuple[str, ...]] = {}  # By field and sorted items.
        self._generated_ids = {digest for step in steps for digest in step.new_ids}
        self._generated_ids.update(digest for turn in card.turns for digest in turn.new_ids)
        # `call_order` distinguishes the calls of one tool, and `tool_order` covers calls whose arguments vary.
        self.tool_order = list(self.write_counts)
        self.call_order: list[tuple[str, frozenset[tuple[str, str]]]] = []
        for index, step in writes_by_index.items():
            self._index_write(step, may_be_reworded(card, index))
        self.returned_digests = {
            get_token_digest(token)
            for step in steps
            if step.result
            for token in collect_tokens(step.result.used.values())
        }

    def _index_write(self, step: Step, is_rewordable: bool) -> None:
        tool, arguments = step.name, step.arguments or {}
        if step.access == "write" or step.read_only is False:
            self.facts.add(Fact(FactKind.DECLARED_WRITE, tool))
        if not arguments:
            self.facts.add(Fact(FactKind.VALUE_CLASS, tool, "", UNKNOWN_CLASS))
        items_by_list: dict[str, dict[str, str]] = defaultdict(lambda: defaultdict(str))
        masked_arguments = self._mask_arguments(step)
        self.call_order.append((tool, frozenset(masked_arguments.items())))
        for path, value in masked_arguments.items():
            key, token_class = (tool, _get_pattern(path)), _classify_argument(step, path, arguments[path])
            self.facts.add(Fact(FactKind.VALUE_CLASS, *key, token_class))
            if token_class == "null":
                self.null_fields.add(key)
            else:
                self.values[key].add(value)
            if not is_rewordable:
                self.sole_fields.add(key)
            for list_path, index, remainder in _split_list_paths(path):
                items_by_list[list_path][index] += f"{_get_pattern(remainder)}={value};"
        for list_path, items in items_by_list.items():
            # The parts of an item are sorted, so that the order within a nested list does not hide a permutation.
            order = tuple(";".join(sorted(item.split(";"))) for item in items.values())
            self.list_orders[(tool, _get_pattern(list_path)), tuple(sorted(order))] = order

    def _mask_arguments(self, step: Step) -> dict[str, str]:
        """Return the arguments of `step`, with the class alone for each token that every comparison treats as noise."""
        return {
            path: join_tokens(map(self._mask_token, split_tokens(field)))
            for path, field in (step.arguments or {}).items()
        }

    def _mask_token(self, token: str) -> str:
        token_class = get_token_class(token)
        return token_class if token_class in _NOISE_CLASSES or get_token_digest(token) in self._generated_ids else token


def collect_evidence(runs: Sequence[RunProfile]) -> Evidence:
    """Count the facts about `runs`, which belong to one case."""
    evidence = Counter(fact for run in runs for fact in run.facts)
    evidence.update({fact for pair in combinations(runs, 2) for fact in _find_variations(*pair)})
    return evidence


def _classify_argument(step: Step, path: str, field: str) -> str:
    """Return the token class of `field`. If `step` has content, a Markdown list of words also counts as prose."""
    token_class = get_token_class(get_first_token(field))
    if token_class == TEXT_CLASS and step.content and isinstance(step.content.arguments, dict):
        value = step.content.arguments.get(path)
        if isinstance(value, str) and "\n" in value:
            text, marker_count = _LIST_MARKER.subn("", value)
            # An item, unlike a sentence, may start in lowercase.
            return PROSE_CLASS if marker_count and is_prose(text.strip().capitalize()) else token_class
    return token_class


def _find_variations(first: RunProfile, second: RunProfile) -> Iterator[Fact]:
    if first.call_order == second.call_order:
        return
    for tool in first.write_counts | second.write_counts:
        if first.write_counts[tool] != second.write_counts[tool]:
            yield Fact(FactKind.COUNT_DIFFERS, tool)
        if not (first.write_counts[tool] and second.write_counts[tool]):
            yield Fact(FactKind.PRESENCE_DIFFERS, tool)
    if _has_inversion(first.tool_order, second.tool_order) or _has_inversion(first.call_order, second.call_order):
        yield Fact(FactKind.ORDER_DIFFERS)
    shared_tools = first.write_counts.keys() & second.write_counts.keys()
    if any(tool in shared_tools for tool, _ in first.null_fields ^ second.null_fields):
        yield Fact(FactKind.NULL_OR_ABSENT)
    for list_key, order in first.list_orders.items():
        if second.list_orders.get(list_key, order) != order:
            yield Fact(FactKind.LIST_ORDER_DIFFERS, *list_key[0])
    for key in first.values.keys() | second.values.keys():
        if key[0] in shared_tools and (kind := _classify_value_change(key, first, second)):
            yield Fact(kind, *key)


def _classify_value_change(key: _FieldKey, first: RunProfile, second: RunProfile) -> FactKind | None:
    first_values, second_values = first.values.get(key, set()), second.values.get(key, set())
    removed, added = first_values - second_values, second_values - first_values
    has_equal_counts = first.write_counts[key[0]] == second.write_counts[key[0]]
    # One more call explains one more value.
    if not ((removed and added) or (has_equal_counts and (removed or added))):
        return None
    if _has_only_new_random_ids(removed, added, first.returned_digests | second.returned_digests):
        return FactKind.RANDOM_ID_DIFFERS
    is_sole_argument = key in first.sole_fields or key in second.sole_fields
    return FactKind.SOLE_VALUE_DIFFERS if is_sole_argument else FactKind.VALUE_DIFFERS


def _has_only_new_random_ids(removed: Set[str], added: Set[str], returned_digests: Set[str]) -> bool:
    """Return whether the fields `removed` and `added` differ only in random ids that no call returned."""
    changed_tokens = set(collect_tokens(removed)) ^ set(collect_tokens(added))
    return bool(removed and added and changed_tokens) and all(
        get_token_class(token) == RANDOM_CLASS and get_token_digest(token) not in returned_digests
        for token in changed_tokens
    )


def _has_inversion[Item](first: list[Item], second: list[Item]) -> bool:
    """Return whether the items that `first` and `second` share are in a different order."""
    shared = set(first).intersection(second)
    return [item for item in first if item in shared] != [item for item in second if item in shared]


def _find_precedences(writes: Iterable[Step]) -> Iterator[Fact]:
    tools_by_digest: dict[str, set[str]] = defaultdict(set)
    for step in writes:
        for digest in collect_argument_digests(step):
            yield from (Fact(FactKind.PRECEDES, tool, "", step.name) for tool in tools_by_digest[digest] - {step.name})
            tools_by_digest[digest].add(step.name)


@lru_cache(maxsize=16_384)
def _split_list_paths(path: str) -> list[tuple[str, str, str]]:
    """Return, for each list that contains the field `path`, its path, the item's index and the path within the item."""
    return [
        (path[:start], *path[start + 1 :].partition("]")[::2])
        for start, character in enumerate(path)
        if character == "["
    ]
