"""Convert and compare the digests of file content.

A card holds a file's SHA-256, or its HMAC if the card is keyed. The span of `watch_files` may be keyed with a different
key from the card's. Such a digest cannot be converted, so it is tagged with the id of its own key.
"""

from otel_agent_diff.values.hashing import Hasher

_KEY_SEPARATOR = "@"


def tag_file_digest(digest: str, key_id: str) -> str:
    """Mark `digest` as computed with the key `key_id`."""
    return f"{digest}{_KEY_SEPARATOR}{key_id}"


def get_file_digest_key_id(digest: str) -> str | None:
    """Return the key id that `digest` is tagged with, if any."""
    return digest.partition(_KEY_SEPARATOR)[2] or None


def convert_file_digest(recorded: str | None, hasher: Hasher) -> str | None:
    """Return what a card that is digested with `hasher` stores for `recorded`, a SHA-256 or a tagged digest."""
    if not recorded:
        return None
    digest, _, key_id = recorded.partition(_KEY_SEPARATOR)
    if key_id:
        return digest if key_id == hasher.key_id else recorded
    return hasher.hash_full(digest) if hasher.key_id else digest


def are_file_digests_comparable(first: str | None, second: str | None) -> bool:
    """Return whether two digests, from cards with the same key, are both present and computed with the same key."""
    return bool(first and second and first.partition(_KEY_SEPARATOR)[2] == second.partition(_KEY_SEPARATOR)[2])
