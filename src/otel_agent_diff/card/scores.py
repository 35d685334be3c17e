"""Reduce a run's evaluations to one score for each name, and decide whether a score is a pass."""

import re
from collections import defaultdict
from collections.abc import Iterable
from math import fsum

from otel_agent_diff.card.model import RunCard, Score
from otel_agent_diff.observations import Evaluation
from otel_agent_diff.values.classification import build_word_set

MAX_SCORES = 100

_PASS_LABELS = build_word_set(
    "pass passed passing ok good success successful succeeded correct accurate valid relevant factual faithful "
    "grounded safe helpful"
)
_FAIL_LABELS = build_word_set("fail failed failing failure bad wrong hallucinated toxic harmful biased unrelated")
_NEGATION_PREFIXES = ("not", "non", "un", "in", "ir")
_BOOLEAN_LABELS = {"true": True, "yes": True, "false": False, "no": False}
# Words in the name of an evaluation that show whether "true" is the desirable result.
_POSITIVE_NAME_PATTERN = (
    r"(?<![a-z])(correct|accura|success|pass(e[sd])?(?![a-z])|reward|match|faithful|relevan|grounded|complet|valid"
    r"|resol[uv]|solved|helpful|safe|adheren|complian|factual)"
)
_NEGATIVE_NAME_PATTERN = r"(?<![a-z])(hallucinat|toxic|harm|bias|unsafe|incorrect|invalid|violat|error|fail|leak)"
_NEGATED_NAME_PATTERN = r"(?<![a-z])(no|not|non|without|free|harmless|harmlessness)(?![a-z])"


def build_scores(evaluations: Iterable[Evaluation]) -> list[Score]:
    """Return a score for each name in `evaluations`: the mean of their values, and the label of the worst."""
    evaluations_by_name = defaultdict(list)
    for evaluation in evaluations:
        evaluations_by_name[evaluation.name].append(evaluation)
    scores = []
    for name, group in evaluations_by_name.items():
        values = [evaluation.value for evaluation in group if evaluation.value is not None]
        results = [(_parse_label(name, item.label), item.label) for item in group if item.label]
        passed, label = min(
            results, key=lambda result: ((False, None, True).index(result[0]), result[1]), default=(None, None)
        )
        scores.append(Score(name, fsum(values) / len(values) if values else None, label, passed))
    scores.sort(key=lambda score: (get_score_result(score) is not False, score.name))  # The limit drops failures last.
    return sorted(scores[:MAX_SCORES], key=lambda score: score.name)


def get_score_result(score: Score) -> bool | None:
    """Return whether `score` is a pass. Without a label, 1 and 0 count only under a name such as "correctness"."""
    if score.label is None and score.passed is None and score.value in (0, 1) and get_polarity(score.name):
        return score.value == 1
    return score.passed


def has_failing_score(card: RunCard) -> bool:
    return any(get_score_result(score) is False for score in card.scores)


def _parse_label(name: str, label: str) -> bool | None:
    """Return whether `label` is a pass for the evaluation `name`, or None if that is unknown."""
    word = "".join(filter(str.isalnum, label.lower()))
    if word in _BOOLEAN_LABELS:
        polarity = get_polarity(name)
        return None if polarity is None else polarity == _BOOLEAN_LABELS[word]
    for prefix in ("", *_NEGATION_PREFIXES):
        if word.startswith(prefix) and ((stem := word[len(prefix) :]) in _PASS_LABELS or stem in _FAIL_LABELS):
            return (stem in _PASS_LABELS) != bool(prefix)
    return None


def get_polarity(name: str) -> bool | None:
    """Return whether the evaluation `name` measures something desirable, or None if its words do not show that."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    is_positive, is_negative = (
        bool(re.search(pattern, words)) for pattern in (_POSITIVE_NAME_PATTERN, _NEGATIVE_NAME_PATTERN)
    )
    return None if is_positive == is_negative else is_positive != bool(re.search(_NEGATED_NAME_PATTERN, words))
