"""Compare the evaluation scores of two runs. Only a change from pass to fail gates: `stats` judges the values."""

from collections.abc import Iterator

from otel_agent_diff.card.model import RunCard, Score
from otel_agent_diff.card.scores import get_score_result
from otel_agent_diff.compare.model import Difference, FieldChange, Gap
from otel_agent_diff.compare.signals import format_name_list

_RESULT_LABELS = {True: "pass", False: "fail", None: ""}
_REMEDY = "run the same evaluations on both runs, and export the gen_ai.evaluation.result events with the trace"


def compare_scores(baseline: RunCard, candidate: RunCard) -> list[Difference]:
    """Return the scores that changed, and those that fail and that only `candidate` has. Those that gate are first."""
    baseline_indexes = {score.name: index for index, score in enumerate(baseline.scores)}
    differences = []
    for index, score in enumerate(candidate.scores):
        is_failing = get_score_result(score) is False
        if (baseline_index := baseline_indexes.get(score.name)) is None:
            if is_failing:
                change = FieldChange("outcome", "", "added", b=_format_score(score))
                differences.append(Difference("score", score.name, None, index, ["added"], changes=[change]))
        elif (baseline_score := baseline.scores[baseline_index]) != score:
            change = FieldChange("outcome", "", "changed", _format_score(baseline_score), _format_score(score))
            gates = is_failing and get_score_result(baseline_score) is True
            differences.append(
                Difference("score", score.name, baseline_index, index, ["outcome"], gates=gates, changes=[change])
            )
    return sorted(differences, key=lambda difference: not difference.gates)


def find_score_gaps(baseline: RunCard, candidate: RunCard) -> Iterator[Gap]:
    """Yield a gap for the scores of `baseline` that `candidate` lacks, or has without a pass or a failure."""
    if not baseline.scores or not candidate.run_id:
        return
    scores = {score.name: score for score in candidate.scores}
    if names := [score.name for score in baseline.scores if score.name not in scores]:
        yield Gap("scores", f"only the baseline has a score for {format_name_list(names)}", _REMEDY)
    if names := [
        score.name
        for score in baseline.scores
        if score.passed and score.name in scores and get_score_result(scores[score.name]) is None
    ]:
        message = f"{format_name_list(names)} passed in the baseline, and is neither a pass nor a failure now"
        yield Gap("scores", message, "set gen_ai.evaluation.score.label to pass or fail")


def _format_score(score: Score) -> str:
    """Format `score`, as in "fail (incorrect, 0.2)"."""
    result = _RESULT_LABELS[get_score_result(score)]
    label = "" if not score.label or score.label.lower() == result else score.label
    details = ", ".join(filter(None, (label, "" if score.value is None else f"{score.value:.10g}")))
    return f"{result} ({details})" if result and details else result or details
