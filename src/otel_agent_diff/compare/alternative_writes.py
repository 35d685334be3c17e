"""Find the pairs of writes of which every baseline of a case makes exactly one, such as a refund or an exchange."""

from collections.abc import Iterator

from otel_agent_diff.compare.call_keys import CallKey
from otel_agent_diff.compare.call_order import collect_argument_digests
from otel_agent_diff.compare.case_profile import CaseProfile, RunProfile

# Among fewer baselines, unrelated optional writes often exclude each other by chance.
_MIN_BASELINES_PER_WRITE = 3


def describe_alternative_violation(key: CallKey, candidate: RunProfile, profile: CaseProfile) -> str | None:
    """Return a message if `candidate` makes both or neither of the write `key` and one of its alternatives."""
    has_write = bool(candidate.write_counts[key])
    for other in profile.get_cached((_iter_alternatives, key), lambda: list(_iter_alternatives(key, profile))):
        if bool(candidate.write_counts[other]) == has_write:
            quantifier = "both" if has_write else "neither"
            return f"every baseline makes either this write or a call to {other.name}, but this run makes {quantifier}"
    return None


def _iter_alternatives(key: CallKey, profile: CaseProfile) -> Iterator[CallKey]:
    """Yield each write that occurs exactly in the baselines without `key`, given evidence that this is no accident."""
    runs = [run for run in profile.runs if run.write_counts[key]]
    other_runs = [run for run in profile.runs if not run.write_counts[key]]
    if key.has_failed or not runs or not other_runs:
        return
    is_frequent = min(len(runs), len(other_runs)) >= _MIN_BASELINES_PER_WRITE
    digests = _collect_digests(key, runs[0])
    for other in other_runs[0].write_counts:
        if (
            not other.has_failed
            and not any(run.write_counts[other] for run in runs)
            and all(run.write_counts[other] for run in other_runs)
            and (is_frequent or not digests.isdisjoint(_collect_digests(other, other_runs[0])))
        ):
            yield other


def _collect_digests(key: CallKey, run: RunProfile) -> set[str]:
    return set(collect_argument_digests(run.run.steps[run.indexes_by_key[key][0]]))
