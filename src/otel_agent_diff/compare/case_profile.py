"""Summarize how the calls of one case's baselines vary: how often each write occurs, and which calls correspond."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, cast

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.compare.call_keys import CallKey, build_call_key
from otel_agent_diff.compare.case_baselines import select_items
from otel_agent_diff.compare.gaps import may_lack_steps
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.quantities import Quantity, is_quantity, parse_quantities
from otel_agent_diff.compare.rules import PolicyRules, is_effect, lacks_arguments
from otel_agent_diff.policy.patterns import matches_field


class _Cache:
    """Stores values that are derived from an immutable instance."""

    def __init__(self) -> None:
        self._cache: dict[Hashable, Any] = {}

    def get_cached[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the result of `compute`, which depends only on `key` and this instance."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast("Value", self._cache[key])


class RunProfile(_Cache):
    """The calls of one run, grouped by `CallKey`."""

    def __init__(self, run: IndexedRun, rules: PolicyRules) -> None:
        super().__init__()
        self.run, self._rules = run, rules
        self.keys = {
            index: build_call_key(step, run, rules) for index, step in enumerate(run.steps) if run.is_gating(index)
        }
        self.indexes_by_key: dict[CallKey, list[int]] = {}
        for index, key in self.keys.items():
            self.indexes_by_key.setdefault(key, []).append(index)
        self.write_indexes = {index for index in self.keys if self._is_counted_write(run.steps[index])}
        self.write_counts = Counter(self.keys[index] for index in self.write_indexes)
        # A failed attempt must not make up for a missing write.
        self.tool_counts = Counter(key.name for key in self.write_counts.elements() if not key.has_failed)
        self.total_count = self.tool_counts.total()

    def get_quantities(self, index: int) -> dict[str, Quantity | None]:
        """Return `parse_quantities` of the step at `index`."""
        return self.get_cached((Quantity, index), lambda: parse_quantities(self.run.steps[index], self._rules.digester))

    def get_varying_fields(self, index: int) -> list[tuple[str, str]]:
        """Return the path and the tokens of each argument of the step at `index` that `varying_fields` lists."""
        step, hasher = self.run.steps[index], self._rules.hasher
        patterns, fields = self._rules.get_tool_rules(step).varying_fields, (step.arguments or {}).items()
        return self.get_cached(index, lambda: [item for item in fields if matches_field(item[0], patterns, hasher)])

    def sort_lists(self, index: int) -> dict[str, str]:
        """Return the arguments of the step at `index`, with its `unordered_fields` in a canonical order."""
        step = self.run.steps[index]
        return self._rules.sort_lists(step, step.arguments or {})

    def _is_counted_write(self, step: Step) -> bool:
        return is_effect(step) and step.kind != "guardrail" and not self._rules.get_tool_rules(step).optional


class Call(NamedTuple):
    """The step at `step_index` of a profiled run."""

    profile: RunProfile
    step_index: int

    @property
    def arguments(self) -> dict[str, str]:
        return self.profile.run.steps[self.step_index].arguments or {}


class CaseProfile(_Cache):
    """The profiles of baselines of one case that can be compared with one another."""

    def __init__(self, runs_by_card_id: dict[int, RunProfile], rules: PolicyRules) -> None:
        super().__init__()
        self._rules, self.runs_by_card_id = rules, runs_by_card_id
        self.runs = list(runs_by_card_id.values())

    def get_count_range(self, key: Hashable, get_count: Callable[[RunProfile], int]) -> tuple[int, int]:
        """Return the minimum and the maximum of `get_count` over the baselines. `key` identifies that function."""
        return self.get_cached((range, key), lambda: (min(counts := list(map(get_count, self.runs))), max(counts)))

    def summarize_counterparts[Summary](self, call: Call, summarize: Callable[[list[Call]], Summary]) -> Summary:
        """Apply `summarize` to the calls that correspond to `call`: at most one of each baseline, including itself.

        Calls with the same counterparts share the result.
        """
        run = call.profile
        if (key := run.keys.get(call.step_index)) is None:
            return summarize([call])
        summaries = self.get_cached((summarize, run, key), lambda: self._summarize_calls(run, key, summarize))
        return summaries[call.step_index]

    def _summarize_calls[Summary](
        self, run: RunProfile, key: CallKey, summarize: Callable[[list[Call]], Summary]
    ) -> dict[int, Summary]:
        """Return the summary for each call of `run` with `key`, by step index."""
        indexes = self._sort_calls(run, run.indexes_by_key[key])
        max_count = self.get_cached(key, lambda: max(len(other.indexes_by_key.get(key, ())) for other in self.runs))
        if max_count == 1:  # There is one way to pair the calls, so all runs share it.
            calls = (Call(other, index) for other in self.runs for index in other.indexes_by_key.get(key, ()))
            return {indexes[0]: self.get_cached((summarize, key), lambda: summarize(list(calls)))}
        values = tuple(frozenset(run.get_varying_fields(index)) for index in indexes)

        def pair_runs() -> list[Summary]:
            counterparts: dict[int, list[Call]] = {index: [] for index in indexes}
            for other_run in self.runs:
                for index, other_index in self._pair_calls(run, other_run, key):
                    counterparts[index].append(Call(other_run, other_index))
            return list(map(summarize, counterparts.values()))

        return dict(zip(indexes, self.get_cached((summarize, key, values), pair_runs), strict=True))

    def _pair_calls(self, run: RunProfile, other_run: RunProfile, key: CallKey) -> Iterator[tuple[int, int]]:
        """Pair the calls with `key`: equal ones, then those that differ only in quantities, then the rest.

        Unequal calls are paired only if both runs have the same number of them. A wrong pair would widen a range.
        """
        unpaired = [
            dict.fromkeys(self._sort_calls(side, side.indexes_by_key.get(key, []))) for side in (run, other_run)
        ]
        group_keys: tuple[Callable[[RunProfile, int], Hashable], ...] = (
            lambda side, index: frozenset(side.get_varying_fields(index)),
            lambda side, index: frozenset(item for item in side.get_varying_fields(index) if not is_quantity(*item)),
            lambda side, index: None,
        )
        for get_group_key in group_keys:
            groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
            for side_index, side in enumerate((run, other_run)):
                for index in unpaired[side_index]:
                    groups[get_group_key(side, index)][side_index].append(index)
            for indexes, other_indexes in groups.values():
                if get_group_key is group_keys[0] or len(indexes) == len(other_indexes):
                    for index, other_index in zip(indexes, other_indexes, strict=False):
                        del unpaired[0][index], unpaired[1][other_index]
                        yield index, other_index

    def _sort_calls(self, run: RunProfile, indexes: list[int]) -> list[int]:
        """Sort `indexes` by the quantities of their calls, if the order of calls does not identify them."""
        if len(indexes) < 2 or not self._rules.policy.unordered_writes:
            return indexes
        return sorted(indexes, key=lambda index: sorted(filter(None, run.get_quantities(index).values())))


def find_case_profile(baseline: RunCard, rules: PolicyRules) -> CaseProfile | None:
    """Return the profile of the case's baselines that are comparable with `baseline`, or None if there is no other."""

    def profile_runs() -> list[tuple[Hashable, int, RunProfile | None]]:
        case_rules = PolicyRules(rules.policy, rules.hasher)  # `rules` would keep the candidate in memory.
        return [
            # A lost span would look like a write that may be left out.
            (get_comparability_key(card), id(card), None if may_lack_steps(card) else RunProfile(run, case_rules))
            for card, run in zip(rules.case_baselines.superset, rules.superset_runs, strict=True)
        ]

    def build_profiles() -> dict[int, CaseProfile]:
        groups: dict[Hashable, dict[int, RunProfile]] = defaultdict(dict)
        entries = rules.get_superset_value(RunProfile, profile_runs)
        for key, card_id, run in select_items(entries, rules.case_baselines.mask):
            if run:
                groups[key][card_id] = run
        profiles = [CaseProfile(runs, PolicyRules(rules.policy, rules.hasher)) for runs in groups.values()]
        return {
            card_id: profile for profile in profiles if len(profile.runs) > 1 for card_id in profile.runs_by_card_id
        }

    return rules.get_case_value(CaseProfile, build_profiles).get(id(baseline))


def get_comparability_key(card: RunCard) -> Hashable:
    """Return a key that is equal for cards whose differences are the agent's own variation."""
    has_missing_arguments = any(lacks_arguments(step) for step in card.tools if is_effect(step))
    return card.key_id, card.schema_version, card.outcome in ("failed", "interrupted"), has_missing_arguments
