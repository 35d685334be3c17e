"""Select the digest key for traces, so that they can be compared with stored cards."""

__lazy_modules__ = ["copy"]

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import cached_property

from otel_agent_diff.card.model import ContentLevel, RunCard
from otel_agent_diff.ingest.trace import Trace
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import find_hasher, get_configured_hasher, get_private_hasher


class KeySelector:
    """Digests each run as the `references` of its case, or else as most `references`, or else with the default.

    `get_default_hasher` is called only for a run that needs it, because it may store a key. With `follows_format`, a
    run whose reference has format 1 is digested by the rules of that format, so its card must not be stored.
    """

    def __init__(
        self, references: Sequence[RunCard], get_default_hasher: Callable[[], Hasher], *, follows_format: bool = False
    ) -> None:
        cards_by_variant = defaultdict(list)
        for card in references:
            cards_by_variant[card.key_id, follows_format and card.schema_version == 1].append(card)
        self._variants = [
            (hasher.copy_for_format_1() if is_format_1 else hasher, cards)
            for (key_id, is_format_1), cards in sorted(cards_by_variant.items(), key=lambda item: -len(item[1]))
            if (hasher := find_hasher(key_id))
        ]
        self._other_variants = [(hasher, _collect_case_ids(cards)) for hasher, cards in self._variants[1:]]
        self._get_default_hasher = get_default_hasher

    @cached_property
    def main_hasher(self) -> Hasher:
        return self._variants[0][0] if self._variants else self._get_default_hasher()

    def build_card(self, traces: list[Trace], build_with_hasher: Callable[[list[Trace], Hasher], RunCard]) -> RunCard:
        """Return the card that `build_with_hasher` builds from `traces`, with the hasher for their run."""
        # The id of an unnamed case is a digest, so each key has to be tried. Digesting modifies the traces.
        for hasher, case_ids in self._other_variants:
            card = build_with_hasher(deepcopy(traces), hasher)
            if _collect_case_ids([card]) <= case_ids:
                return card
        return build_with_hasher(traces, (not self._variants and _find_probe_hasher(traces)) or self.main_hasher)


def _collect_case_ids(cards: list[RunCard]) -> set[str | None]:
    # A plain diff must not import this, and `__lazy_modules__` has no effect before Python 3.15.
    from otel_agent_diff.suite.cases import get_case_id

    return set(map(get_case_id, cards))


def _find_probe_hasher(traces: list[Trace]) -> Hasher | None:
    """Return the hasher that `watch_state` used in `traces`. Only with it can ids in rows be found in steps."""
    key_ids = (probe.digest.key_id for trace in traces for probe in trace.probes.values() if probe.digest)
    return next(filter(None, map(find_hasher, filter(None, key_ids))), None)


def find_card_hashers(cards: Iterable[RunCard]) -> list[Hasher]:
    """Return the hashers of those `cards` whose keys are available, the most frequent first."""
    key_counts = Counter(card.key_id for card in cards)
    return [hasher for key_id, _ in key_counts.most_common() if (hasher := find_hasher(key_id))]


def select_comparison_hasher(cards: Iterable[RunCard]) -> Hasher:
    """Return the hasher with which a comparison of `cards` matches their hashed field names."""
    return next((hasher for hasher in find_card_hashers(cards) if hasher.key_id), Hasher())


def select_report_hasher(content: ContentLevel, *, keyed: bool) -> Hasher:
    """Return the hasher for traces that are only reported. It stores no key.

    A report at the level `all` shows the values themselves, so it needs no key, and is equal on every machine.
    """
    return get_configured_hasher() or (get_private_hasher() if keyed and content != "all" else Hasher())
