"""Select the key of the service's digests."""

from otel_agent_diff.environment import KEY_VARIABLE
from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.file import resolve_policy
from otel_agent_diff.service.state.database import build_key_mismatch_error
from otel_agent_diff.service.state.directory import StateDirectory
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import find_hasher, generate_key, get_configured_hasher, load_or_create_key


def select_hasher(directory: StateDirectory, baseline_path: str | None, policy_path: str | None) -> Hasher:
    """Return the hasher of the variable, else of the existing state, else of the baselines, else of a new key.

    Raises:
        InputError: The key of the state or of the baselines is not available, or a new key cannot be stored.
    """
    state_key_ids = directory.read_key_ids()
    hasher = get_configured_hasher()
    if state_key_ids:
        hasher = hasher or _find_state_or_user_hasher(state_key_ids[0], directory)
        if not hasher or hasher.key_id != state_key_ids[0]:
            raise build_key_mismatch_error(directory.database_path)
    if hasher:
        return hasher
    if directory.has_database:  # Damaged state of the first release, which had a key only through the variable.
        return Hasher(directory.read_key() or b"")
    if baseline_path and (baseline_key_ids := _read_baseline_key_ids(baseline_path)):
        if hasher := _find_state_or_user_hasher(baseline_key_ids[0], directory):
            return hasher
        raise InputError(
            f"{baseline_path} has cards that were digested with a key that is not available here.",
            f"set {KEY_VARIABLE} to that key, which `otel-agent-diff key` prints where they were made",
        )
    if not resolve_policy(policy_path)[0].keyed:
        return Hasher()
    try:
        directory.create_directory()
    except OSError as error:
        raise InputError(
            f"cannot create {directory.path}: {error.strerror}.", "pass a dedicated directory to --state"
        ) from None
    return Hasher(load_or_create_key(directory.key_path))


def _find_state_or_user_hasher(key_id: str | None, directory: StateDirectory) -> Hasher | None:
    hasher = Hasher(directory.read_key() or b"")
    return hasher if hasher.key_id == key_id else find_hasher(key_id)


def _read_baseline_key_ids(baseline_path: str) -> list[str | None]:
    """List the key ids of the cards in `baseline_path`. A trace has none, because any key can digest it."""
    temporary_hasher = Hasher(generate_key())
    cards = load_cards([baseline_path], "none", temporary_hasher)
    return [card.key_id for card in cards if card.key_id != temporary_hasher.key_id]
