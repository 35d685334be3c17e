"""Select the digest key inside an application, where a failure must not raise."""

import logging
from functools import cache

from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.file import resolve_policy
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import generate_key, get_configured_hasher, resolve_hasher


def resolve_application_hasher() -> Hasher:
    """Return the hasher that the variable, the project's policy or the stored key selects, or else a temporary one."""
    try:
        return get_configured_hasher() or resolve_hasher(keyed=_is_project_keyed())
    except InputError as error:
        _warn_once(
            "A temporary digest key is used, so these cards cannot be fully compared with those of another process: "
            f"{error}"
        )
        return _get_temporary_hasher()


def _is_project_keyed() -> bool:
    try:
        return resolve_policy(None)[0].keyed
    except Exception as error:  # Includes a deleted working directory.
        _warn_once(f"Digests are keyed, because the project's policy cannot be read: {error}")
        return True


@cache
def _get_temporary_hasher() -> Hasher:
    return Hasher(generate_key())


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("otel_agent_diff").warning("%s", message)
