"""Find the settings that differ between the sides: model, prompt, tool definitions and kept attributes."""

from collections import Counter
from collections.abc import Callable, Iterator
from operator import attrgetter

import numpy as np

from otel_agent_diff.population.model import MIN_RATE_CHANGE, ConfigurationShift, ValueCount
from otel_agent_diff.population.records import RunRecord
from otel_agent_diff.population.sample import Sample
from otel_agent_diff.population.statistic import compute_root_g

type _Getter = Callable[[RunRecord], tuple[str, ...]]

_MAX_LISTED_VALUES = 5
_MAX_SETTING_VALUES = 10  # More distinct values than this are data of the runs, such as a customer's name in a prompt.
_MIN_ROOT_G = 4


def find_configuration_shifts(sample: Sample) -> Iterator[ConfigurationShift]:
    getters: dict[str, _Getter] = {"model": attrgetter("models")}
    if len(set(map(attrgetter("key_id"), sample.records))) == 1:
        getters |= {"prompt": attrgetter("prompts"), "tools": attrgetter("toolsets")}
    for what, getter in getters.items():
        counts = [Counter(filter(None, map(getter, side))) for side in sample.sides]
        if all(counts) and _has_changed(counts, sample):
            numbers = {value: number for number, value in enumerate(counts[0] + counts[1], 1)}
            yield _build_shift(
                what,
                counts,
                {
                    value: ", ".join(value) if what == "model" else f"{what} {number}"
                    for value, number in numbers.items()
                },
            )
    attribute_counts: dict[str, list[Counter[tuple[str, ...]]]] = {}
    for index, side in enumerate(sample.sides):
        for (name, value), count in Counter(item for record in side for item in record.attributes.items()).items():
            attribute_counts.setdefault(name, [Counter(), Counter()])[index][value,] = count
    for name, counts in sorted(attribute_counts.items()):
        if _has_changed(counts, sample):
            yield _build_shift(name, counts, {value: value[0] for value in counts[0] + counts[1]})


def _has_changed(counts: list[Counter[tuple[str, ...]]], sample: Sample) -> bool:
    baseline, candidate = counts
    if not baseline or not candidate:
        return True
    # A run may use several values, one for each agent, and which agents run varies.
    baseline_parts, candidate_parts = ({part for value in side for part in value} for side in counts)
    pooled = baseline + candidate
    has_repeats = all(len(side) <= max(side.total() / 2, 1) for side in counts)
    if has_repeats and baseline_parts != candidate_parts:
        if len(pooled) <= _MAX_SETTING_VALUES:
            return True
        if sample.has_repeats and baseline.keys().isdisjoint(candidate) and len(pooled) <= 2 * sample.case_count:
            return True  # Each case has its own value, and all have changed.
    baseline_counts, candidate_counts = (np.array([side[value] for value in pooled], np.float64) for side in counts)
    statistics = compute_root_g(candidate_counts, baseline_counts + candidate_counts, candidate.total(), pooled.total())
    changes = np.abs(candidate_counts / candidate.total() - baseline_counts / baseline.total())
    return bool(((statistics > _MIN_ROOT_G) & (changes >= MIN_RATE_CHANGE)).any())


def _build_shift(
    what: str, counts: list[Counter[tuple[str, ...]]], labels: dict[tuple[str, ...], str]
) -> ConfigurationShift:
    baseline, candidate = (
        [ValueCount(labels[value], count) for value, count in side.most_common(_MAX_LISTED_VALUES)] for side in counts
    )
    return ConfigurationShift(what=what, baseline=baseline, candidate=candidate)
