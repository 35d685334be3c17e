"""Check a changed argument that `varying_fields` lists against the values that the case's baselines show."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from otel_agent_diff.compare.case_profile import Call
from otel_agent_diff.compare.model import VariationStatus
from otel_agent_diff.compare.quantities import Quantity, is_quantity
from otel_agent_diff.values.tokens import (
    ID_CLASSES,
    UNKNOWN_CLASS,
    get_token_class,
    get_token_digest,
    join_tokens,
    split_tokens,
)


class VariationCheck(NamedTuple):
    """Whether a difference is within the variation of the baselines, and why."""

    status: VariationStatus
    message: str


# The varying arguments below one root, with None for each quantity.
type _Shape = frozenset[tuple[str, str | None]]


class _QuantityRange(NamedTuple):
    """The values of one quantity in some calls."""

    distinct_count: int
    bounds: dict[str, tuple[Quantity, Quantity]]  # By scale, the minimum and the maximum.
    is_complete: bool  # False if only a card without content has some value, which may widen the range.


class CounterpartFields:
    """Summarizes the arguments of `calls`, which correspond to one another, once for all candidates."""

    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls
        self._shapes = list(map(_get_shapes, calls))
        self.get_groups = cache(self._group_calls)
        self.get_field_counts = cache(self._count_fields)
        self.get_distinct_count = cache(lambda path: len({call.arguments.get(path) for call in calls}))
        self.get_range = cache(self._compute_range)
        self.get_list_counts = cache(self._count_lists)

    def _group_calls(self, root: str) -> dict[_Shape | None, list[Call]]:
        """Group the calls whose values at `root` differ at most in their quantities."""
        groups = defaultdict(list)
        for call, shapes in zip(self.calls, self._shapes, strict=True):
            groups[shapes.get(root)].append(call)
        return dict(groups)

    def _count_fields(self, path: str, shape: _Shape | None) -> Counter[str | None]:
        fields = ((call.arguments.get(path), call) for call in self.get_groups(_get_root(path))[shape])
        return Counter(field for field, call in fields if _is_reusable(field, call))

    def _compute_range(self, path: str, shape: _Shape | None) -> _QuantityRange:
        digests: set[str] = set()
        known_digests: set[str] = set()
        by_scale = defaultdict(list)
        for call in self.get_groups(_get_root(path))[shape]:
            digests.add(digest := get_token_digest(call.arguments[path]))
            known_digests.update(quantities := call.profile.get_quantities(call.step_index))
            if quantity := quantities.get(digest):
                by_scale[quantity.scale].append(quantity)
        bounds = {str(scale): (min(values), max(values)) for scale, values in by_scale.items()}
        return _QuantityRange(len(digests), bounds, is_complete=known_digests >= digests)

    def _count_lists(self, root: str) -> Counter[_Shape]:
        lists = ((_sort_list(call, root), call) for call in self.calls)
        return Counter(
            frozenset(fields.items()) for fields, call in lists if _is_reusable(join_tokens(fields.values()), call)
        )


class VaryingFieldChecker:
    """Checks the `changed_paths` of `candidate`, whose paired call is `baseline`, against the `counterparts` of that.

    A list is one value apart from its quantities. Otherwise `[a, b]` and `[b, a]` would admit `[a, a]`.
    """

    def __init__(
        self, baseline: Call, candidate: Call, counterparts: CounterpartFields, changed_paths: list[str]
    ) -> None:
        self._candidate, self._counterparts = candidate, counterparts
        changed = set(changed_paths)
        # At any other path a difference is noise, or another rule accepted it.
        self._shapes = _build_shapes(
            (path, field if path in changed else baseline.arguments.get(path, field))
            for path, field in candidate.profile.get_varying_fields(candidate.step_index)
        )
        self._reordered_counts: dict[str, int] = {}

    def check_field(self, path: str) -> VariationCheck:
        counterparts, root = self._counterparts, _get_root(path)
        field, shape = self._candidate.arguments.get(path), self._shapes.get(root)
        has_matches = shape in counterparts.get_groups(root)
        count = counterparts.get_field_counts(path, shape)[field] if has_matches else 0
        if count := count or (root != path and self._count_reordered_lists(root)):
            verb = "omit it" if field is None else "have this value"
            return VariationCheck("accepted", f"{count:,} of {len(counterparts.calls):,} baselines {verb}")
        if len(counterparts.calls) == 1:
            return VariationCheck("rejected", "no other baseline has a corresponding call")
        if (value_count := counterparts.get_distinct_count(path)) == 1:
            return VariationCheck("rejected", "the baselines agree on it")
        if field is None or not has_matches or not is_quantity(path, field):
            return VariationCheck("rejected", f"it is none of the {value_count:,} values that the baselines have")
        return self._check_range(field, counterparts.get_range(path, shape))

    def _check_range(self, field: str, values: _QuantityRange) -> VariationCheck:
        if values.distinct_count == 1:
            return VariationCheck("rejected", "the baselines that have it agree on it")
        unverified = VariationCheck("unverified", "the baselines disagree on it, and a range needs their values")
        quantities = self._candidate.profile.get_quantities(self._candidate.step_index)
        if get_token_digest(field) not in quantities:
            return unverified
        if (value := quantities[get_token_digest(field)]) is None:
            return VariationCheck("rejected", "it is neither a number nor a time, and no baseline has this value")
        bounds = values.bounds.get(value.scale)
        span = f", {bounds[0].text} to {bounds[1].text}" if bounds else ""
        if bounds and bounds[0].magnitude <= value.magnitude <= bounds[1].magnitude:
            return VariationCheck("accepted", f"{value.text} is within the baselines' range{span}")
        if not values.is_complete:
            return unverified
        return VariationCheck("rejected", f"{value.text} is outside the baselines' range{span}")

    def _count_reordered_lists(self, root: str) -> int:
        """Count the counterparts that have the candidate's list at `root`, in an order that the policy allows."""
        if root not in self._reordered_counts:
            fields = frozenset(_sort_list(self._candidate, root).items())
            self._reordered_counts[root] = self._counterparts.get_list_counts(root)[fields]
        return self._reordered_counts[root]


def _get_shapes(call: Call) -> dict[str, _Shape]:
    profile, index = call
    return profile.get_cached((_get_shapes, index), lambda: _build_shapes(profile.get_varying_fields(index)))


def _build_shapes(fields: Iterable[tuple[str, str]]) -> dict[str, _Shape]:
    """Group the paths and tokens in `fields` by root."""
    shapes = defaultdict(list)
    for path, field in fields:
        shapes[_get_root(path)].append((path, None if is_quantity(path, field) else field))
    return {root: frozenset(items) for root, items in shapes.items()}


def _sort_list(call: Call, root: str) -> dict[str, str]:
    return {path: field for path, field in call.profile.sort_lists(call.step_index).items() if _get_root(path) == root}


def _get_root(path: str) -> str:
    """Return the path of the outermost list that contains `path`, or else `path`."""
    return path.partition("[")[0]


def _is_reusable(field: str | None, call: Call) -> bool:
    """Return whether `field` means the same in every run: it is not redacted, and has no id generated with `call`."""
    return not any(
        (token_class := get_token_class(token)) == UNKNOWN_CLASS
        or (token_class in ID_CLASSES and get_token_digest(token) in call.profile.run.generated_ids)
        for token in split_tokens(field or "")
    )
