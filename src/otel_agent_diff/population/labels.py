"""Name the features in words."""

from otel_agent_diff.population.model import Feature

_TEMPLATES: dict[Feature, str] = {
    "wrote": "wrote {}",
    "called": "called {}",
    "failed": "{} failed",
    "writes": "writes per run",
    "agreement": "agreement on writes",
    "state": "agreement on state",
    "outcome": "run failed",
    "unfinished": "run not fully recorded",
    "violation": "rule violated",
    "error_logs": "error logged",
    "score": "score {}",
    "label": "label {}",
    "pass_rate": "pass rate",
}


def describe_feature(feature: Feature, name: str | None) -> str:
    return _TEMPLATES.get(feature, feature).format(name)
