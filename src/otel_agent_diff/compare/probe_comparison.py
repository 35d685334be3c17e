"""Compare the values of the probes that both runs recorded."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from otel_agent_diff.card.model import Probe, RunCard
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import Difference, FieldChange, Gap, IgnoredDifference, MatchedPair
from otel_agent_diff.compare.probe_noise import StateIds, StateNoise
from otel_agent_diff.compare.probe_rows import TableComparison
from otel_agent_diff.compare.probe_tables import ProbeTable, load_tables
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.policy.model import Policy, ProbeRules
from otel_agent_diff.policy.patterns import generalize_indexes, matches_name
from otel_agent_diff.values.probe_digests import unpack_tables
from otel_agent_diff.values.tokens import RANDOM_CLASS, collect_tokens, get_token_class, get_token_digest

_MAX_RENAMING_PASSES = 4  # Each pass follows one more level of references between tables.


def compare_probe_values(
    pairs: list[MatchedPair], baseline: IndexedRun, candidate: IndexedRun, policy_rules: PolicyRules
) -> Iterator[Difference | IgnoredDifference | Gap]:
    """Compare the probes at `pairs`. They are compared together, because one may refer to the ids of another."""
    tables_by_pair: dict[MatchedPair, tuple[dict[str, ProbeTable], dict[str, ProbeTable]]] = {}
    for pair in pairs:
        probe, other_probe = baseline.card.probes[pair.baseline_index], candidate.card.probes[pair.candidate_index]
        rules, digester = get_probe_rules(probe, policy_rules.policy), policy_rules.digester
        try:
            tables_by_pair[pair] = load_tables(probe, rules, digester), load_tables(other_probe, rules, digester)
        except ValueError:
            yield Gap("state", f"the digests of probe {probe.name} are damaged", "record the run again")
    baseline_ids = StateIds([table for tables, _ in tables_by_pair.values() for table in tables.values()], baseline)
    candidate_ids = StateIds([table for _, tables in tables_by_pair.values() for table in tables.values()], candidate)
    if baseline_ids.inferred_digests and len(cards := policy_rules.case_baselines) > 1:
        stable_digests = cards.get_cached(StateIds, partial(_find_stable_digests, cards))
        baseline_ids.remove_stable(stable_digests)
        candidate_ids.remove_stable(stable_digests)
    noise = StateNoise(baseline_ids, candidate_ids)
    comparisons = {
        pair: [
            TableComparison(table, other_tables[path], noise) for path, table in tables.items() if path in other_tables
        ]
        for pair, (tables, other_tables) in tables_by_pair.items()
    }
    for _ in range(_MAX_RENAMING_PASSES):
        if not (unpaired_count := noise.unpaired_count):
            break
        for table_comparisons in comparisons.values():
            for comparison in table_comparisons:
                comparison.rename_ids()
        if noise.unpaired_count == unpaired_count:
            break
    for pair, table_comparisons in comparisons.items():
        name, changes = baseline.card.probes[pair.baseline_index].name, []
        for comparison in table_comparisons:
            comparison.compare_rows()
            changes += comparison.changes
            for path, reason in comparison.ignored.items():
                yield IgnoredDifference(name, *pair, "probe", path, reason)
        if changes := changes + list(_list_unpaired_tables(*tables_by_pair[pair])):
            paths = list(dict.fromkeys(generalize_indexes(change.path) for change in changes))
            yield Difference("probe", name, *pair, ["result"], paths, gates=True, changes=changes)
        if any(comparison.needs_content for comparison in table_comparisons):
            message = f"the policy's tolerance for probe {name} needs values that a card lacks"
            yield Gap("state", message, "record both runs with --content tools")


def get_probe_rules(probe: Probe, policy: Policy) -> ProbeRules:
    """Merge all rules of `policy` that match the name of `probe`."""
    matching = [rules for pattern, rules in policy.probes.items() if matches_name(probe.name, pattern)]
    matching += [policy.probes[probe.name]] if probe.name in policy.probes else []  # Its tolerances take precedence.
    return ProbeRules(
        ignore_fields=tuple(field for rules in matching for field in rules.ignore_fields),
        minted=tuple(field for rules in matching for field in rules.minted),
        unordered_fields=tuple(field for rules in matching for field in rules.unordered_fields),
        tolerance={field: amount for rules in matching for field, amount in rules.tolerance.items()},
        ordered=any(rules.ordered for rules in matching),
    )


def _find_stable_digests(baselines: Iterable[RunCard]) -> set[str]:
    """Return the digests of the random ids that the probes of several `baselines` hold, so that none generated them."""
    counts: Counter[str] = Counter()
    for card in {card.run_id: card for card in baselines}.values():  # A run may be there as a trace and as a card.
        cells: set[str] = set()
        for probe in card.probes:
            with suppress(ValueError):  # The comparison with that baseline reports the damage.
                tables = unpack_tables(probe.cells or "")
                cells.update(cell for rows in tables.values() for row in rows for cell in row.values())
        counts.update(
            {get_token_digest(token) for token in collect_tokens(cells) if get_token_class(token) == RANDOM_CLASS}
        )
    return {digest for digest, count in counts.items() if count > 1}


def _list_unpaired_tables(baseline: dict[str, ProbeTable], candidate: dict[str, ProbeTable]) -> Iterator[FieldChange]:
    """Yield a change for each row of a table that only one run has, or for the table if it is empty."""
    for tables, other_tables in ((baseline, candidate), (candidate, baseline)):
        for path, table in tables.items():
            if path in other_tables or (table.rows and not table.columns) or table.is_ignored:
                continue
            rows = [(table.get_path(index), table.get_row_value(index)) for index in range(len(table.rows))]
            for row_path, value in rows or [(path, [])]:
                if tables is baseline:
                    yield FieldChange("row", row_path, "removed", a=value)
                else:
                    yield FieldChange("row", row_path, "added", b=value)
