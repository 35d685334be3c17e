"""The order and pairing of turns in the step table, for random pairs of runs."""

import random
from itertools import pairwise

from msgspec.structs import replace
from trace_builder import build_trace, make_call

from otel_agent_diff import diff
from otel_agent_diff.report.html.interleaving import interleave_turns


def build_random_card(rng):
    """Build a run of shuffled calls, in which some of the turns have text."""
    names = rng.sample(["get_a", "get_b", "get_c", "set_d", "set_e", "set_f"], rng.randint(0, 6))
    calls = [make_call(name, turns=(make_call("get_inner"),) if name == "set_d" else ()) for name in names]
    card = build_trace(*calls).build_card()
    for index, turn in enumerate(card.turns):
        if rng.random() < 0.5:
            card.turns[index] = replace(turn, sha256=rng.choice("abc") * 64, length=1, wording=None)
    return card


def test_turns_keep_their_pairs_and_precede_their_steps():
    rng = random.Random(1)
    for _ in range(60):
        result = diff(build_random_card(rng), build_random_card(rng))
        rows = list(interleave_turns(result.rows, result.baseline, result.candidate))
        assert [row.alignment for row in rows if row.alignment] == result.rows
        for side, card in (("baseline", result.baseline), ("candidate", result.candidate)):
            own_rows = [row for row in rows if row.get_index(side) is not None]
            assert sorted(row.get_index(side) for row in own_rows if not row.alignment) == list(range(len(card.turns)))
            for previous, row in pairwise(own_rows):
                if row.alignment:
                    assert (previous.alignment, previous.get_index(side)) == (
                        None,
                        card.tools[row.get_index(side)].turn,
                    )
        pairs = {
            tuple(
                row.counterpart_index if index is None else index for index in (row.baseline_index, row.candidate_index)
            )
            for row in rows
            if not row.alignment
        }
        assert {(turn.a, turn.b) for turn in result.differences if turn.kind == "turn"} <= pairs
