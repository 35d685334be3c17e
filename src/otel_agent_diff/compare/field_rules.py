"""Describe a changed argument for the policy rules that may accept it.

A rule returns whether the change is allowed, or None if that cannot be decided without content.
"""

from typing import NamedTuple

from otel_agent_diff.card.model import Step
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import MatchedPair
from otel_agent_diff.compare.noise import NoiseMatcher
from otel_agent_diff.compare.rules import PolicyRules


class ChangedField(NamedTuple):
    """The argument at `path`, which differs between the steps of `pair`. One of them may lack it."""

    baseline: IndexedRun
    candidate: IndexedRun
    pair: MatchedPair
    path: str
    rules: PolicyRules
    noise: NoiseMatcher

    @property
    def baseline_step(self) -> Step:
        return self.baseline.steps[self.pair.baseline_index]

    @property
    def candidate_step(self) -> Step:
        return self.candidate.steps[self.pair.candidate_index]
