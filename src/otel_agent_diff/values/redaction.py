"""Remove credentials from recorded values, in two passes.

Before digesting, `redact_field` and its variants replace the value of each field that is named as a credential, so
that not even its digest is stored. After digesting, `redact_text` and `redact_data` replace what only looks like a
credential. That pass affects displayed content alone, so a false positive cannot hide a difference.
"""

import re
from collections.abc import Callable, Container
from functools import lru_cache
from typing import Any

from otel_agent_diff.values.classification import is_credential_name, is_high_entropy, split_words
from otel_agent_diff.values.passwords import (
    CREDENTIAL_PLACEHOLDER,
    PASSWORD_KEYWORDS,
    is_working_directory,
    mask_passwords,
)

_PAIR_NAME_KEYS = ("name", "Name", "key", "Key", "header")
_BOOLEAN_WORDS = frozenset({"yes", "no", "true", "false", "on", "off", "0", "1"})
# Under these keys the name of an authentication method is a setting. Under `password` it could be the password.
_AUTH_METHOD_KEY_SUFFIXES = ("authorization", "credentials", "credential", "cookie", "cookies")
_AUTH_METHOD_PATTERN = (
    r"none|omit|include|same.origin|use.credentials|anonymous|inherit|required|optional|enabled|disabled|allow|deny"
    r"|(aws.)?iam|(amazon.)?cognito.user.pools|aws.lambda|custom|jwt|basic|bearer|digest|oauth2?|oidc|api.?key"
)
_QUOTED_FIELD_PATTERN = r"""(["']([\w-]{1,64})["']\s*:\s*)(["'])((?:(?!\3)[^\\]|\\.)++)"""
# The keys, in snake case, that identify a credential or its permissions without revealing it.
_DESCRIPTIVE_KEY_PATTERN = (
    r"(.*_)?(name|type|kind|mode|limit|roles?|scopes?|permissions?|namespace|region|arn)"
    r"|(account|user|project|tenant)(_id)?|username|profile|provider|method|scheme|audience|issuer|host|port|domain|path"
)
# An object under one of these keys may map arbitrary names to secrets, as in `{"cookies": {"user": ...}}`.
_SECRET_MAP_KEY_PATTERN = r"(?i).*(cookies?|password|passwd|passphrase)"
_SAFE_KEY_PATTERN = r"[A-Za-z_-]{1,32}"
_SECRET_LIKE_PATTERN = r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}"
_MAX_DESCRIPTION_DEPTH = 8

_MAX_NAME_LENGTH = 64
_CREDENTIAL_NAME_SUFFIXES = (
    *("password", "passwd", "pwd", "passphrase", "password_confirmation", "secret", "credential", "credentials"),
    *("key", "token", "authorization", "cookie", "cookies", "signature"),
)
# These names may also hold ordinary data (`SORT_KEY`), so their values are redacted for display but still compared.
_POSSIBLE_CREDENTIAL_NAME_PATTERN = (
    r"(?:[A-Z\d_]*_)?(?:KEY|TOKEN)|[A-Z\d_]*PASSWORD|(?i:pwd|account_?key|shared_?access_?signature)"
)
API_KEY_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-"),
    *("xoxb-", "xoxp-", "AKIA", "AIza"),
)
# Pairs of a substring that the text must contain and a pattern. All of a match after its first group is redacted.
_CREDENTIAL_FORMATS = (
    ("://", r"(://)(?=[\w-]{20}|[\w-]{0,19}\d)[\w%-]{16,512}+(?=(?::[^\s/@]{0,512})?@)"),  # A token as the user name.
    ("://", r"""(://[^\s/:@]{0,256}+:)(?:[^\s/]{1,512}|(?!\d*[/?#])[^\s@"']{1,512}+)(?=@)"""),
    ("earer ", r"([Bb]earer )(?=[\w.~+/-]{20}|[\w.~+/-]{0,20}\d)[\w.~+/=-]{6,}"),  # Matches either capitalization.
    ("curl ", r"""( (?:-u|--user) ["']?[^\s:]{1,256}+:)[^\s"']+"""),
    (
        "PRIVATE KEY",
        r"(-----BEGIN [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----)"
        r"(?:(?:Proc-Type|DEK-Info|Version|Comment|Charset|Hash):[^\n\\]*|[\w\s+/=\\])++",
    ),
    ("eyJ", r"(eyJ)(?<![\w.-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"),  # A JSON Web Token.
    *(
        (prefix, rf"({prefix})(?<![\w-]{prefix})(?=[\w-]{{0,64}}\d|\w{{24}})[\w-]{{16,}}")
        for prefix in API_KEY_PREFIXES
    ),
)
# The end of a credential's name and the assignment after it, in a URL, header, command, configuration file or code.
_ASSIGNMENT_PATTERN = (
    f"(?:{'|'.join(_CREDENTIAL_NAME_SUFFIXES)})"
    r"""(?P<operator>\\?["']?[ \t]{0,64}+[:=][ \t]*+| (?=\S))(?P<quote>\\?["'])?+"""
    r"""(?:(?:basic|bearer|token) )?+(?![$<{\[]|\\?["'])"""
)
_QUOTED_VALUE_PATTERNS = {'"': r'(?:[^"\\\n]|\\.)+', "'": r"[^'\n]+"}
_UNQUOTED_VALUE_PATTERN = r"""(?:[^\s"'&\\;]|; ?(?=[\w-]+=)|&(?=\w)(?![\w.%\[\]-]{1,64}=))+"""
_KEYWORDS = dict.fromkeys(
    [*_CREDENTIAL_NAME_SUFFIXES, *PASSWORD_KEYWORDS, *(keyword.lower() for keyword, _ in _CREDENTIAL_FORMATS)]
)
# A keyword that contains another is redundant in the prefilter.
_PREFILTER_KEYWORDS = tuple(
    keyword for keyword in _KEYWORDS if not any(other in keyword for other in _KEYWORDS if other != keyword)
)


def redact_field(key: str, value: Any) -> Any:
    """Return what remains of `value`, given that its `key` names a credential."""
    if not _is_secret_value(key, value):
        return value
    if type(value) is dict:
        return _redact_credential_object(key, value, depth=0)
    if type(value) is list and all(type(item) is dict for item in value):
        return [_redact_credential_object(key, item, depth=0) for item in value]
    return CREDENTIAL_PLACEHOLDER


def redact_if_credential(name: Any, value: Any) -> Any:
    """Return `value`, redacted if `name` is a string that names a credential."""
    return redact_field(name, value) if type(name) is str and is_credential_name(name) else value


def redact_name_value_pair(pair: dict[str, Any]) -> None:
    """Redact `pair` in place if it is a credential in the form `{"name": ..., "value": ...}`, such as a header."""
    value_key = "value" if "value" in pair else "Value"
    for name in _list_credential_names(pair):
        pair[value_key] = redact_field(name, pair[value_key])


def has_value_key(members: Container[str]) -> bool:
    """Return whether an object with the keys `members` may be a pair of a name and a value."""
    return "value" in members or "Value" in members


def is_credential_pair(pair: dict[str, Any]) -> bool:
    return has_value_key(pair) and bool(_list_credential_names(pair))


def is_header_path(path: str) -> bool:
    """Return whether a list of two items at `path` is a header in the form `[name, value]`."""
    return "headers[" in path or "Headers[" in path


def redact_quoted_fields(text: str) -> str:
    """Redact the credential fields in `text`, which is JSON or a repr that is too malformed to parse."""
    return re.sub(_QUOTED_FIELD_PATTERN, _redact_quoted_field, text)


def redact_text(text: str) -> str:
    """Redact the credentials in free `text` that have a known format or are assigned to a credential's name."""
    if not _may_contain_credential(text):
        return text
    for keyword, pattern in _CREDENTIAL_FORMATS:
        if keyword in text:
            text = re.sub(pattern, rf"\1{CREDENTIAL_PLACEHOLDER}", text)
    lowercase_text = text.replace("İ", "i").lower()  # Offsets must not shift, and "İ".lower() has two characters.
    segments: list[str] = []
    offset = 0
    for assignment in re.finditer(_ASSIGNMENT_PATTERN, lowercase_text):
        if assignment.start() >= offset and _is_credential_assignment(text, assignment):
            value_pattern = _QUOTED_VALUE_PATTERNS.get(assignment["quote"], _UNQUOTED_VALUE_PATTERN)
            if value := re.compile(value_pattern).match(text, assignment.end()):
                segments += text[offset : assignment.end()], CREDENTIAL_PLACEHOLDER
                offset = value.end()
    return mask_passwords("".join(segments) + text[offset:])


def redact_data(data: Any, source_text: str, get_path_segment: Callable[[str], str]) -> Any:
    """Return `data` with `redact_text` applied to its strings and keys.

    `source_text` is the text that `data` was parsed from. `get_path_segment` returns a key's form in a field path,
    which is appended to a redacted key to keep it unique.
    """
    # JSON may escape a URL's slashes, which hides "://" from the prefilter.
    needs_redaction = type(data) is str or _may_contain_credential(source_text) or "\\/" in source_text
    return _redact_recursively(data, get_path_segment) if needs_redaction else data


def parse_redacted_key(key: str) -> tuple[str, str] | None:
    """Split a `key` that `redact_data` changed into its redacted text and its path segment. Otherwise return None."""
    match = re.fullmatch(r"(?s)(.*) (#[0-9a-f]+)", key) if CREDENTIAL_PLACEHOLDER in key else None
    return (match[1], match[2]) if match else None


def _list_credential_names(pair: dict[str, Any]) -> list[str]:
    return [name for name in map(pair.get, _PAIR_NAME_KEYS) if type(name) is str and is_credential_name(name)]


def _is_secret_value(key: str, value: object) -> bool:
    """Return whether `value` is a secret, unlike the settings `"reset_password": "no"` and `"cookies": 2`."""
    if type(value) is str:
        lowercase_value = value.lower()
        is_setting = lowercase_value in _BOOLEAN_WORDS or (
            key.lower().endswith(_AUTH_METHOD_KEY_SUFFIXES) and re.fullmatch(_AUTH_METHOD_PATTERN, lowercase_value)
        )
        return bool(value) and not is_setting
    is_quantity = type(value) in (int, float) and key.lower() in ("cookie", "cookies")
    return bool(value) and value != 1 and not is_quantity


def _redact_quoted_field(match: re.Match[str]) -> str:
    prefix, key, quote, value = match.groups()
    is_secret = is_credential_name(key) and _is_secret_value(key, value)
    return prefix + quote + CREDENTIAL_PLACEHOLDER if is_secret else match[0]


def _redact_credential_object(parent_key: str, members: dict[str, Any], depth: int) -> dict[str, Any]:
    """Redact all `members` of the object under `parent_key`, except those that only describe the credential."""
    has_schema = not re.fullmatch(_SECRET_MAP_KEY_PATTERN, parent_key) or has_value_key(members)
    descriptive_keys = {
        key
        for key in members
        if has_schema and re.fullmatch(_DESCRIPTIVE_KEY_PATTERN, "_".join(split_words(key[:100])))
    }
    secrets = {value for key, value in members.items() if key not in descriptive_keys and type(value) is str}
    redacted: dict[str, Any] = {}
    for key, value in members.items():
        if not re.fullmatch(_SAFE_KEY_PATTERN, key) or is_high_entropy(key):  # The key itself may be the secret.
            has_value = value or redacted.get(CREDENTIAL_PLACEHOLDER)
            redacted[CREDENTIAL_PLACEHOLDER] = CREDENTIAL_PLACEHOLDER if has_value else ""
        elif key in descriptive_keys:
            redacted[key] = _redact_description(parent_key, value, secrets, depth + 1)
        else:
            redacted[key] = CREDENTIAL_PLACEHOLDER if _is_secret_value(key, value) else value
    return redacted


def _redact_description(parent_key: str, value: Any, secrets: set[str], depth: int) -> Any:
    """Return the descriptive member `value`, unless it looks like a secret or equals one of the sibling `secrets`."""
    if depth > _MAX_DESCRIPTION_DEPTH:
        return CREDENTIAL_PLACEHOLDER
    if type(value) is dict:
        return _redact_credential_object(parent_key, value, depth)
    if type(value) is list:
        return [_redact_description(parent_key, item, secrets, depth + 1) for item in value]
    if type(value) is not str or not value:
        return value
    # Some services take the API key as the user name.
    looks_secret = is_high_entropy(value) or re.search(_SECRET_LIKE_PATTERN, value) or redact_text(value) != value
    return CREDENTIAL_PLACEHOLDER if looks_secret or value in secrets else value


def _may_contain_credential(text: str) -> bool:
    lowercase_text = text.lower()
    for keyword in _PREFILTER_KEYWORDS:  # noqa: SIM110  # This runs for every value; `any` is three times slower.
        if keyword in lowercase_text:
            return True
    return False


def _redact_recursively(data: Any, get_path_segment: Callable[[str], str]) -> Any:
    if type(data) is dict:
        redacted = {}
        for key, child in data.items():
            is_secret = (
                is_possible_credential_name(key)
                and type(child) is str
                and child
                and not is_working_directory(key, child)
            )
            segment = get_path_segment(key)
            redacted_key = key if segment == key else redact_text(key)
            redacted[key if redacted_key == key else f"{redacted_key} {segment}"] = (
                CREDENTIAL_PLACEHOLDER if is_secret else _redact_recursively(child, get_path_segment)
            )
        return redacted
    if type(data) is list:
        return [_redact_recursively(child, get_path_segment) for child in data]
    return redact_text(data) if type(data) is str else data


@lru_cache(maxsize=4096)
def is_possible_credential_name(name: str) -> bool:
    return len(name) <= _MAX_NAME_LENGTH and bool(re.fullmatch(_POSSIBLE_CREDENTIAL_NAME_PATTERN, name))


def _is_credential_assignment(text: str, assignment: re.Match[str]) -> bool:
    """Return whether the full name that `assignment` assigns to in `text` is that of a credential."""
    name_end = assignment.start("operator")
    *preceding_words, name = re.split(r"[^\w-]", text[max(0, name_end - _MAX_NAME_LENGTH) : name_end])
    if assignment["operator"] == " " and not name.startswith("--"):
        return False
    if is_possible_credential_name(name):
        return not is_working_directory(name, text[assignment.end() : assignment.end() + 3])
    is_query_parameter = bool(preceding_words) and text[name_end - len(name) - 1] in "?&"
    return is_credential_name(name) or (is_query_parameter and name.lower().endswith(("key", "token", "signature")))
