import random

from trace_builder import build_trace, make_call

from otel_agent_diff.compare.alignment.aligner import align_by_index, align_steps
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.matching import match_steps
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.values.hashing import Hasher


def test_align_by_index_matches_align_steps():
    def build_scenario(seed, noise_rng):
        structure_rng = random.Random(seed)

        def build_call(depth=0):
            children = (build_call(depth + 1),) if depth < 2 and structure_rng.random() < 0.2 else ()
            argument, result = (structure_rng.randrange(2) ^ (noise_rng.random() < 0.1) for _ in "ar")
            return make_call(
                structure_rng.choice(["get_a", "get_b", "pay", "ask"]), {"v": argument}, {"v": result}, turns=children
            )

        return IndexedRun(build_trace(*(build_call() for _ in range(5))).build_card())

    noise_rng = random.Random(0)
    fast_path_count = 0
    for seed in range(150):
        baseline, candidate = build_scenario(seed, noise_rng), build_scenario(seed, noise_rng)
        if alignment := align_by_index(baseline, candidate):
            fast_path_count += 1
            assert alignment == align_steps(
                *match_steps(baseline, candidate, PolicyRules(Policy(), Hasher())).signatures
            )
    assert fast_path_count > 50
