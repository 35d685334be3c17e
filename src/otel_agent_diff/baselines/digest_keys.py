"""Keep the baselines of one directory on one digest key."""

from collections.abc import Iterable, Sequence

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.environment import KEY_VARIABLE
from otel_agent_diff.errors import InputError
from otel_agent_diff.values.keys import get_configured_hasher

_KEY_ID_LENGTH = 8


def check_baseline_keys(
    directory: str, stored: Sequence[RunCard], retained: Sequence[RunCard], runs: Sequence[RunCard]
) -> list[str]:
    """Return notes on the key that `runs` have as baselines in `directory`, where `retained` of `stored` remain.

    Raises `InputError` if `runs` would add a second key to `directory`.
    """
    run_key_ids, retained_key_ids = {card.key_id for card in runs}, {card.key_id for card in retained}
    has_new_key = not run_key_ids <= {card.key_id for card in stored}
    if retained and not run_key_ids <= retained_key_ids:
        remedy = (
            f"set {KEY_VARIABLE} to the baselines' key, which `otel-agent-diff key` prints where they were made"
            if any(retained_key_ids)
            else "accept traces, or cards that were made with `keyed = false` in otel-agent-diff.toml"
        )
        raise InputError(
            f"the baselines in {directory} have {_describe_keys(retained)}, but the runs have {_describe_keys(runs)}.",
            f"{remedy}; or delete the baselines, and accept a run of every case",
        )
    if not retained and len(run_key_ids) > 1 and has_new_key:
        raise InputError(
            f"the runs have {_describe_keys(runs)}, but the baselines in {directory} need one key.",
            f"make the cards again with one value of {KEY_VARIABLE}",
        )
    if not stored:
        return []
    if has_new_key:
        return [f"the baselines in {directory} had {_describe_keys(stored)}, and now have {_describe_keys(runs)}"]
    if (configured := get_configured_hasher()) and run_key_ids != {configured.key_id}:
        return [
            (
                f"{KEY_VARIABLE} was not used, because the baselines in {directory} have {_describe_keys(stored)}; "
                "to change that, delete them and accept a run of every case"
            )
        ]
    return []


def _describe_keys(cards: Iterable[RunCard]) -> str:
    labels = {f"key {card.key_id[:_KEY_ID_LENGTH]}" if card.key_id else "no key" for card in cards}
    return " and ".join(sorted(labels))
