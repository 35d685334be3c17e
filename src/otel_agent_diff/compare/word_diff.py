"""Compare two texts word by word."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Prefix

from otel_agent_diff.compare.alignment.sequence import match_long_sequences

CONTEXT_LENGTH = 80  # Unchanged characters that a report keeps next to a change.

# In Chinese and Japanese, which have no spaces, each character counts as a word.
_WORD_PATTERN = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+(?:[.,]\d+)*|\s+|.", re.DOTALL)


class Segment(NamedTuple):
    baseline: str
    candidate: str
    is_changed: bool


def diff_words(baseline: str, candidate: str, window_length: int) -> Iterator[Segment]:
    """Yield alternating changed and unchanged segments, up to about `window_length` past the first change."""
    start = max(Prefix.similarity(baseline, candidate) - CONTEXT_LENGTH, 0)
    end = start + 2 * window_length
    baseline_words, candidate_words = (_WORD_PATTERN.findall(text, start, end) for text in (baseline, candidate))
    # If a text continues past `end`, the words near `end` would appear to have no match.
    reliable_count = len(baseline_words) // 2 if max(len(baseline), len(candidate)) > end else len(baseline_words)
    matches = match_long_sequences(baseline_words, candidate_words)
    matches = [(-1, -1), *matches, (len(baseline_words), len(candidate_words))]
    removed, added, unchanged = "", "", baseline[:start]
    for (baseline_index, candidate_index), (baseline_end, candidate_end) in pairwise(matches):
        if baseline_index > reliable_count and (removed or added):
            break
        next_removed = "".join(baseline_words[baseline_index + 1 : baseline_end])
        next_added = "".join(candidate_words[candidate_index + 1 : candidate_end])
        if (next_removed or next_added) and (removed or added) and not unchanged.strip(" "):
            # Merge changes that only spaces separate, so that they read as one phrase.
            removed, added, unchanged = removed + unchanged + next_removed, added + unchanged + next_added, ""
        elif next_removed or next_added:
            yield Segment(removed, added, is_changed=True)
            yield Segment(unchanged, unchanged, is_changed=False)
            removed, added, unchanged = next_removed, next_added, ""
        unchanged += "".join(baseline_words[baseline_end : baseline_end + 1])
    yield Segment(removed, added, is_changed=True)
    yield Segment(unchanged, unchanged, is_changed=False)
