"""Compute the SHA-256 or HMAC digests of text."""

from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Any, Self

import msgspec

from otel_agent_diff.values.tokens import DIGEST_LENGTH, Digest


class Hasher:
    """Computes SHA-256 digests, or HMAC-SHA-256 digests if `key` is not empty."""

    digests_passwords = False  # Card format 1 digested a password in free text with the text around it.

    def __init__(self, key: bytes = b"") -> None:
        self._create_hash: Callable[[bytes | bytearray], Any] = _prepare_hmac(key) if key else sha256
        self.key_id: str | None = self.hash_short("\0key") if key else None

    def copy_for_format_1(self) -> Self:
        """Return a copy for a trace that is only compared with cards of format 1. Its card must never be stored."""
        hasher = object.__new__(type(self))
        vars(hasher).update(vars(self), digests_passwords=True)
        return hasher

    def hash_full(self, text: str) -> str:
        """Return all 64 hexadecimal digits of the digest of `text`."""
        return str(self._create_hash(text.encode("utf-8", "surrogatepass")).hexdigest())

    def hash_short(self, text: str) -> Digest:
        """Return the first `DIGEST_LENGTH` hexadecimal digits of the digest of `text`."""
        digest: Digest = self._create_hash(text.encode("utf-8", "surrogatepass")).hexdigest()[:DIGEST_LENGTH]
        return digest

    def hash_all(self, texts: Iterable[str]) -> list[Digest]:
        """Return what `hash_short` does for each of `texts`."""
        create_hash = self._create_hash
        return [create_hash(text.encode("utf-8", "surrogatepass")).hexdigest()[:DIGEST_LENGTH] for text in texts]

    def hash_fields(self, fields: dict[str, str]) -> Digest:
        """Return the short digest of the tokens of a value, by path."""
        digest: Digest = self._create_hash(msgspec.json.encode(fields)).hexdigest()[:DIGEST_LENGTH]
        return digest

    def hash_field_groups(self, groups: Iterable[dict[str, str]]) -> Digest:
        """Return what `hash_fields` does for the union of `groups`, without building it."""
        members = bytearray()
        for group in filter(None, groups):
            members += b"," if members else b"{"
            members += msgspec.json.encode(group)[1:-1]
        members += b"}" if members else b"{}"
        digest: Digest = self._create_hash(members).hexdigest()[:DIGEST_LENGTH]
        return digest


def _prepare_hmac(key: bytes) -> Callable[[bytes | bytearray], Any]:
    """Return a function that computes HMAC-SHA-256 under `key`, as defined in RFC 2104.

    The padded key is hashed once. The `hmac` module hashes it for each value, which dominates for short values.
    """
    block_size = sha256().block_size
    key_block = (sha256(key).digest() if len(key) > block_size else key).ljust(block_size, b"\0")
    copy_inner_state = sha256(bytes(byte ^ 0x36 for byte in key_block)).copy
    copy_outer_state = sha256(bytes(byte ^ 0x5C for byte in key_block)).copy

    def create_hash(data: bytes | bytearray) -> Any:
        inner, outer = copy_inner_state(), copy_outer_state()
        inner.update(data)
        outer.update(inner.digest())
        return outer

    return create_hash
