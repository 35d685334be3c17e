"""Detect numbers that two texts assign to each other's subjects: "$49 for shoes, $20 for a hat" and the reverse.

A word labels a number if it occurs beside that number alone. This needs the texts, because a card holds no words.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from otel_agent_diff.values.classification import build_word_set
from otel_agent_diff.values.fact_forms import normalize_number
from otel_agent_diff.values.facts import MAX_TEXT_LENGTH

_DIGITS = r"\d++(?:[.,]\d++)*+"
_NUMBER_START = r"(?<![\w.,:/#$€£¥₹-])"
# Amounts are compared apart from other numbers, which may label them: "order 1041 gets $49".
_NUMBER_PATTERNS = (
    rf"[$€£¥₹]{_DIGITS}|{_NUMBER_START}{_DIGITS}(?= ?(?:[%€]|USD|EUR|GBP|CHF|dollar|euro|percent))",
    rf"{_NUMBER_START}{_DIGITS}(?![\w:/%-]| ?(?:[%€]|USD|EUR|GBP|CHF|dollar|euro|percent))",
)
_CLAUSE_BOUNDARY_PATTERN = r"[;\n]|[.,!?](?!\S)| (?:and|but|or|while|plus) "
# These say nothing about the subject of a number. `from` and `to` do.
_FUNCTION_WORDS = build_word_set(
    "a an the is are was were be been has have had will would can of for in on at by with as it its this that these"
    " i we you he she they our your his her their us also then first second next finally now only not each total"
)


class Swap(NamedTuple):
    """A word that labels one number in the baseline and another in the candidate, each as it was written."""

    label: str
    baseline_number: str
    candidate_number: str


class _Number(NamedTuple):
    normal_form: str
    text: str


def find_swaps(baseline: str, candidate: str) -> list[Swap]:
    """Return the numbers whose labels changed among one another."""
    if max(len(baseline), len(candidate)) > MAX_TEXT_LENGTH:
        return []
    return [
        swap
        for pattern in _NUMBER_PATTERNS
        for swap in _compare_labels(_find_labels(baseline, pattern), _find_labels(candidate, pattern))
    ]


def _compare_labels(baseline: dict[str, _Number], candidate: dict[str, _Number]) -> list[Swap]:
    swaps: dict[tuple[str, str], Swap] = {}
    unchanged_numbers = set()
    for label, number in baseline.items():
        if other := candidate.get(label):
            if other.normal_form == number.normal_form:
                unchanged_numbers.add(number.normal_form)
            else:  # The last label is the most likely to be the subject, rather than the verb of a list.
                swaps[number.normal_form, other.normal_form] = Swap(label, number.text, other.text)
    # If the items of a list are reordered, its verb moves to another number, but each item keeps its own label.
    swaps = {numbers: swap for numbers, swap in swaps.items() if not unchanged_numbers.issuperset(numbers)}
    sources, targets = {source for source, _ in swaps}, {target for _, target in swaps}
    swapped = [swap for (source, target), swap in swaps.items() if source in targets and target in sources]
    return swapped if len(swapped) > 1 else []


def _find_labels(text: str, number_pattern: str) -> dict[str, _Number]:
    """Map each word to the number that follows it in its clause, or else precedes it, unless there are several."""
    numbers_by_word: dict[str, dict[str, _Number]] = defaultdict(dict)
    for clause in re.split(_CLAUSE_BOUNDARY_PATTERN, text):
        parts = re.split(f"({number_pattern})", clause)
        segments, spellings = parts[::2], parts[1::2]
        for index, segment in enumerate(segments if spellings else ()):
            spelling = spellings[min(index, len(spellings) - 1)]
            number = _Number(normalize_number(spelling) or spelling, spelling)
            for word in re.findall(r"\w+", segment.lower()):
                numbers_by_word[word][number.normal_form] = number
    return {
        word: next(iter(numbers.values()))
        for word, numbers in numbers_by_word.items()
        if len(numbers) == 1 and word not in _FUNCTION_WORDS
    }
