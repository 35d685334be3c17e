"""Compare runs with baselines (`diff`) or rules (`check`), for Python callers and the command line."""

__lazy_modules__ = [
    "pathlib",
    "otel_agent_diff.sources.selection",
    "otel_agent_diff.suite.model",
]

from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path

from otel_agent_diff.card.model import ContentLevel, RunCard, build_empty_card
from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.compare.invariants import check_rules, find_unmatched_invariants, rank_checks
from otel_agent_diff.compare.model import CheckResult, Diff
from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.file import PolicySource, locate_policy, resolve_policy
from otel_agent_diff.policy.model import Gate, build_policy
from otel_agent_diff.policy.patterns import find_unmatched_rules
from otel_agent_diff.sources.files import STDIN_PATH, is_url
from otel_agent_diff.sources.key_selection import KeySelector, select_comparison_hasher, select_report_hasher
from otel_agent_diff.sources.loader import (
    CONTENT_LEVELS,
    ReadOptions,
    Source,
    SourceLoader,
    check_read_options,
    get_source_name,
)
from otel_agent_diff.sources.pair import load_pair
from otel_agent_diff.sources.selection import select_run_pair
from otel_agent_diff.suite.model import Suite
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import find_hasher


def diff(
    a: Source,
    b: Source,
    *,
    policy: PolicySource = None,
    gate: Gate | None = None,
    fail_on: Iterable[str] = (),
    allow_missing: Iterable[str] = (),
    min_pass_rate: float | None = None,
    run: str | Sequence[str] | None = None,
    content: ContentLevel = "all",
    estimate_cost: bool = False,
    read_options: ReadOptions | None = None,
    **thresholds: float | None,
) -> Diff | Suite:
    """Compare the candidate `b` with the baseline `a`.

    Each is a `RunCard`, the path of a trace, card or directory, or the URL of a trace in a backend.

    Returns a `Diff` for one run per side, and a `Suite` for more. `run` selects one run per side, by run id prefix or
    case name; a pair of selectors applies to `a` and `b` respectively.

    `policy` defaults to the project's policy file, if there is one. `gate`, `fail_on`, `allow_missing`,
    `min_pass_rate` and `thresholds` are applied on top of it. With `content="none"` the result contains no
    arguments, results or text. A trace is digested with the key of the card that it is compared with.

    Raises `InputError` if an input or an option is invalid.
    """
    validate_content_level(content)
    if a == STDIN_PATH and b == STDIN_PATH:
        raise InputError("both inputs are stdin, which can be read only once.", "save one input to a file")
    base_policy, notes = resolve_policy(policy)
    policy_path = locate_policy(policy)
    policy = build_policy(
        base_policy, gate=gate, fail_on=fail_on, allow_missing=allow_missing, min_pass_rate=min_pass_rate, **thresholds
    )
    read_options = read_options or ReadOptions()
    loaded = load_pair(a, b, content, partial(select_report_hasher, content, keyed=policy.keyed), read_options)
    notes += check_read_options(read_options, loaded)
    sides, input_names = [side.cards for side in loaded], [get_source_name(a), get_source_name(b)]
    if run:
        selectors = [run] if isinstance(run, str) else run
        selected_cards = select_run_pair([cards or [build_empty_card()] for cards in sides], selectors, input_names)
        sides = [[card] if card.run_id else [] for card in selected_cards]
    hasher = select_comparison_hasher([*sides[0], *sides[1]])
    if estimate_cost:
        from otel_agent_diff.suite.pricing import COST_ESTIMATE_NOTE, add_cost_estimate  # Requires `prices`.

        sides = [list(map(add_cost_estimate, cards)) for cards in sides]
        if any(card.totals.is_cost_estimated for cards in sides for card in cards):
            notes.append(COST_ESTIMATE_NOTE)
    result: Diff | Suite
    if run or _is_single_pair(sides, (a, b)):
        baseline, candidate = (cards[0] if cards else build_empty_card() for cards in sides)
        case_baselines: Sequence[RunCard] = ()
        if run:  # As in the suite of `run`. A plain diff has one baseline, and must not import `suite.cases`.
            from otel_agent_diff.suite.cases import select_case_baselines

            case_baselines = select_case_baselines(loaded[0].cards, baseline, candidate)
        result = compare_cards(baseline, candidate, policy, hasher, case_baselines)
    else:
        from otel_agent_diff.suite.cases import RunSet
        from otel_agent_diff.suite.evaluation import evaluate_suite

        baselines, candidates = (RunSet(cards, side.file_stems) for cards, side in zip(sides, loaded, strict=True))
        result = evaluate_suite(baselines, candidates, policy, hasher, read_options.track_progress)
    result.policy_path = policy_path
    cards = [*sides[0], *sides[1]]
    result.notes += notes + _describe_unmatched_rules(
        [*find_unmatched_rules(policy, cards, Digester(hasher)), *find_unmatched_invariants(policy, cards, hasher)]
    )
    return result


def check(
    *sources: Source,
    policy: PolicySource = None,
    allow_missing: Iterable[str] = (),
    content: ContentLevel = "all",
    read_options: ReadOptions | None = None,
) -> CheckResult:
    """Check every run in `sources` against the `[[rules]]` of `policy`, without a baseline.

    The options are those of `diff`. `content` limits only the result: globs are matched on whatever a source holds.

    Raises `InputError` if an input or an option is invalid, or if the policy has no rules.
    """
    validate_content_level(content)
    base_policy, notes = resolve_policy(policy)
    policy = build_policy(base_policy, allow_missing=allow_missing)
    if not policy.rules:
        raise InputError(
            "the policy has no [[rules]], so there is nothing to check.",
            "add one to otel-agent-diff.toml, or name a policy with --policy; docs/reference/rules.md has examples",
        )
    read_options = read_options or ReadOptions()
    loader = SourceLoader(sources, read_options)
    loaded = loader.build_cards("tools", KeySelector([], partial(select_report_hasher, "all", keyed=policy.keyed)))
    notes += check_read_options(read_options, [loaded])
    select_hasher = cache(lambda key_id: find_hasher(key_id) or Hasher())
    checks = [
        check_rules(card, policy, select_hasher(card.key_id))
        for card in read_options.track_progress(loaded.cards, "Checking")
    ]
    for run_check in checks if content == "none" else ():
        run_check.remove_content()
    hasher = select_comparison_hasher(loaded.cards)
    notes += _describe_unmatched_rules(list(find_unmatched_invariants(policy, loaded.cards, hasher)))
    verdict = rank_checks(checks)[0].verdict
    reasons = {reason for run_check in checks if run_check.verdict == verdict for reason in run_check.reasons}
    return CheckResult(verdict, sorted(reasons), len(policy.rules), checks, notes)


def validate_content_level(content: object) -> None:
    """Raise `InputError` unless `content` is a `ContentLevel`."""
    if content not in CONTENT_LEVELS:
        raise InputError(f"content={content!r} is not a content level.", f"choose from {', '.join(CONTENT_LEVELS)}")


def _describe_unmatched_rules(labels: list[str]) -> list[str]:
    return [f"these rules of the policy match nothing here: {', '.join(labels)}"] if labels else []


def _is_single_pair(sides: list[list[RunCard]], sources: tuple[Source, Source]) -> bool:
    """Return whether `sides` are compared as one pair of runs, rather than as a suite."""
    if any(len(cards) > 1 for cards in sides):
        return False
    # Two directories whose only runs have different case names are a suite with a missing case.
    case_names = {card.case for cards in sides for card in cards if card.case}
    return len(case_names) < 2 or not all(map(_is_directory, sources))


def _is_directory(source: Source) -> bool:
    return not isinstance(source, RunCard) and not is_url(source) and Path(source).is_dir()
