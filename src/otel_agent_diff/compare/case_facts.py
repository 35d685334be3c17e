"""Index the facts that the baselines of a case state in one field, so that a comparison need not read them all."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from otel_agent_diff.compare.case_baselines import Mask, build_masks, get_first_index
from otel_agent_diff.compare.prose_facts import TextFacts
from otel_agent_diff.values.tokens import get_token_class

type RunTexts = Sequence[TextFacts | None]  # The texts of one baseline. None if the facts of a text are unknown.


class CaseFacts:
    """An index of `texts`, whose keys are the indexes of those baselines of a superset that have any."""

    def __init__(self, texts: Mapping[int, RunTexts]) -> None:
        self._texts = texts
        self._groups = build_masks((index, [tuple(map(_summarize_kinds, run))]) for index, run in texts.items())
        self._masks_by_token: dict[str, list[Mask]] = {}
        for (token, *_), mask in build_masks((index, _iter_occurrences(run)) for index, run in texts.items()).items():
            self._masks_by_token.setdefault(token, []).append(mask)

    def select_texts(self, mask: Mask) -> Iterator[RunTexts]:
        """Return the texts of each baseline in `mask`."""
        return (texts for index, texts in self._texts.items() if mask >> index & 1)

    def select_distinct_texts(self, mask: Mask, tokens: Iterable[str]) -> list[RunTexts]:
        """Return `select_texts` without repeats. Only the facts in `tokens` count by value, and the others by kind."""
        groups = [group & mask for group in self._groups.values() if group & mask]
        for token_mask in {mask for token in tokens for mask in self._masks_by_token.get(token, ())}:
            groups = [part for group in groups for part in (group & token_mask, group & ~token_mask) if part]
        return [self._texts[index] for index in sorted(map(get_first_index, groups))]


def _summarize_kinds(text: TextFacts | None) -> Hashable:
    return text and tuple(sorted((get_token_class(token), repr(text.generators.get(token))) for token in text.tokens))


def _iter_occurrences(texts: RunTexts) -> Iterator[tuple[str, int, str | None]]:
    for offset, text in enumerate(texts):
        if text:
            yield from ((token, offset, text.generators.get(token)) for token in text.tokens)
