"""Compare the facts of a candidate's text with those that the baselines of its case state."""

__lazy_modules__ = ["otel_agent_diff.values.fact_forms"]

from collections.abc import Iterable, Sequence, Set
from datetime import datetime, timedelta
from functools import lru_cache

from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.values.dynamic import CURRENT_TIME_TOLERANCE_SECONDS
from otel_agent_diff.values.fact_forms import format_clock_time, format_date, format_day
from otel_agent_diff.values.facts import UNKNOWN_FACTS, FactKind, iter_facts
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.tokens import (
    CURRENT_TIME_CLASSES,
    get_token_class,
    get_token_digest,
    make_token,
    split_tokens,
)

_KIND_LABELS: dict[str, str] = {
    FactKind.NUMBER: "a number",
    FactKind.UNIT: "a currency or unit",
    FactKind.ID: "an id",
    FactKind.TIME: "a date or time",
    FactKind.DATE: "a date or time",
    FactKind.ADDRESS: "an address",
    FactKind.URL: "a URL",
    FactKind.PATH: "a path",
}
_MAX_CLOCK_SECONDS = 3_600  # In a longer run, too many times of day would count as the current time.


class TextFacts:
    """The facts of a text of `run`, without the current time.

    `tokens` are their tokens, and `texts` the content that they were extracted from, if the card has it.
    `accounts` are those of `tokens` that money can be sent to.
    """

    def __init__(self, tokens: Iterable[str], texts: Sequence[str], run: IndexedRun, hasher: Hasher) -> None:
        self.tokens = set(tokens)
        self.stated_kinds = set(map(get_token_class, self.tokens))  # The current time counts here.
        self.texts, self._hasher = texts, hasher
        markers = self.select_kinds(FactKind.ACCOUNT)
        self.tokens -= markers
        self.accounts = self.tokens & {make_token(FactKind.ID, get_token_digest(marker)) for marker in markers}
        self.tokens = {token for token in self.tokens if not _is_current_time(get_token_digest(token), run)}
        if self.select_kinds(FactKind.TIME):
            self.tokens -= _digest_current_times(run.card.started, run.card.totals.duration_us, hasher)
        # By token: the tool that generated the id which this fact equals.
        self.generators = {
            token: tool for token in self.tokens if (tool := run.generated_ids.get(get_token_digest(token))) is not None
        }

    def select_kinds(self, *kinds: FactKind) -> set[str]:
        return {token for token in self.tokens if get_token_class(token) in kinds}

    def find_missing(self, tokens: Iterable[str], other: "TextFacts", renamed_ids: dict[str, str]) -> set[str]:
        """Return those of this text's `tokens` that `other` does not state.

        A generated id is stated by its entry in `renamed_ids`, or without one by any id that the same tool generated.
        """
        missing = set()
        for token in tokens:
            kind, is_stated = get_token_class(token), token in other.tokens
            if kind == FactKind.DATE:  # A text may leave out the year.
                is_stated = is_stated or not other.select_kinds(FactKind.DATE)
            elif kind == FactKind.UNIT:  # A text may leave out the unit, but not state a different one.
                is_stated = is_stated or other.select_kinds(FactKind.UNIT) <= self.tokens
            elif renamed_id := renamed_ids.get(get_token_digest(token)):
                # A number may equal a generated id by chance.
                is_stated = make_token(kind, renamed_id) in other.tokens or (is_stated and kind == FactKind.NUMBER)
            elif token in self.generators:
                is_stated = is_stated or self.generators[token] in other.generators.values()
            if not is_stated:
                missing.add(token)
        return missing

    def find_shared(self, others: Sequence["TextFacts"]) -> set[str]:
        """Return the tokens of this text that all `others` state."""
        shared = self.tokens.difference(*(self.find_missing(self.tokens, other, {}) for other in others))
        has_number = not shared.isdisjoint(self.select_kinds(FactKind.NUMBER))
        return shared if has_number else shared - self.select_kinds(FactKind.UNIT)

    def describe_facts(self, tokens: Set[str]) -> list[str]:
        """Return each of `tokens` as it was written, or as its kind if the card has no content."""
        spellings = _index_spellings(self.texts, self._hasher) if tokens else {}
        labels = [_KIND_LABELS.get(get_token_class(token), "a fact") for token in sorted(tokens - spellings.keys())]
        return list(dict.fromkeys([*(text for token, text in spellings.items() if token in tokens), *labels]))


def read_facts(stored: str | None, texts: Sequence[str], run: IndexedRun, hasher: Hasher) -> TextFacts | None:
    """Return the `stored` facts, or else those of the content `texts`. Return None if the card has neither."""
    if stored is not None and UNKNOWN_FACTS not in stored:
        return TextFacts(split_tokens(stored), texts, run, hasher)
    return TextFacts(_index_spellings(texts, hasher), texts, run, hasher) if texts else None


def _is_current_time(digest: str, run: IndexedRun) -> bool:
    return any(make_token(token_class, digest) in run.tokens for token_class in CURRENT_TIME_CLASSES)


def _index_spellings(texts: Sequence[str], hasher: Hasher) -> dict[str, str]:
    return {
        make_token(fact.kind, hasher.hash_short(fact.normal_form)): fact.text
        for text in texts
        for fact in iter_facts(text)
    }


@lru_cache(maxsize=64)
def _digest_current_times(started: str, duration_us: int, hasher: Hasher) -> frozenset[str]:
    """Return the tokens of the dates and the times of day, in UTC, at which a run was in progress."""
    try:
        start = datetime.fromisoformat(started)
    except ValueError:  # The card was edited.
        return frozenset()
    end_seconds = min(duration_us // 10**6, _MAX_CLOCK_SECONDS) + 1
    forms: set[tuple[FactKind, str]] = set()
    for offset in range(-CURRENT_TIME_TOLERANCE_SECONDS, end_seconds + CURRENT_TIME_TOLERANCE_SECONDS):
        time = start + timedelta(seconds=offset)
        forms.add((FactKind.TIME, format_clock_time(time.hour, time.minute, time.second)))
        if time.second == 0 or not offset % CURRENT_TIME_TOLERANCE_SECONDS:
            forms.add((FactKind.TIME, format_clock_time(time.hour, time.minute)))
            forms.add((FactKind.TIME, format_day(time.month, time.day)))
            forms.add((FactKind.DATE, format_date(time.year, time.month, time.day)))
    return frozenset(make_token(kind, hasher.hash_short(form)) for kind, form in forms)
