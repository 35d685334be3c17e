"""Match cases that have no name and different digest keys.

Such a case is identified by a digest, which differs between the keys. Matching them by route never yields a pass,
because cards with different keys are at best `incomplete`.
"""

from collections import defaultdict

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.comparator import Comparison
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.suite.cases import CaseMatch, get_case_id
from otel_agent_diff.values.hashing import Hasher


def match_cases_across_keys(matches: list[CaseMatch], policy: Policy, hasher: Hasher) -> list[CaseMatch]:
    """Give each unnamed case without candidates the runs of an unnamed case without baselines that has another key."""
    missing_cases = [match for match in matches if not match.candidates and _is_named_by_digest(match.baselines[0])]
    new_cases = [match for match in matches if not match.baselines and _is_named_by_digest(match.candidates[0])]
    for key_id in dict.fromkeys(match.baselines[0].key_id for match in missing_cases):
        _pair_by_route(
            [match for match in missing_cases if match.baselines[0].key_id == key_id],
            [match for match in new_cases if match.candidates and match.candidates[0].key_id != key_id],
            policy,
            hasher,
        )
    return [match for match in matches if match.baselines or match.candidates]


def _is_named_by_digest(card: RunCard) -> bool:
    return not card.case and get_case_id(card) is not None


def _pair_by_route(missing_cases: list[CaseMatch], new_cases: list[CaseMatch], policy: Policy, hasher: Hasher) -> None:
    """Move the candidates of `new_cases` to `missing_cases`: first equal routes, then accepted ones, then any."""
    cases_by_route = defaultdict(list)
    for new_case in reversed(new_cases):
        cases_by_route[new_case.candidates[0].route].append(new_case)

    def move_candidates(missing_case: CaseMatch, route: str | None) -> None:
        new_case = cases_by_route[route].pop()
        missing_case.candidates, new_case.candidates = new_case.candidates, []
        if not cases_by_route[route]:
            del cases_by_route[route]

    for case in missing_cases:
        if routes := [card.route for card in case.baselines if card.route in cases_by_route]:
            move_candidates(case, routes[0])
    for case in [case for case in missing_cases if not case.candidates]:
        for route, route_cases in cases_by_route.items():
            candidate = route_cases[-1].candidates[0]
            if any(Comparison(card, candidate, policy, hasher).verdict != "fail" for card in case.baselines):
                move_candidates(case, route)
                break
    for case in missing_cases:
        if cases_by_route and not case.candidates:
            move_candidates(case, next(iter(cases_by_route)))
