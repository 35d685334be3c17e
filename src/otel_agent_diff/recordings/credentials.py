"""Find and replace credentials in text.

A replaced value is not compared, so these rules are narrower than those of `values.redaction`, which only affect
display. They apply to undecoded JSON at any depth of escaping, which keeps all other bytes, and gives one result for a
tool call in a response and for its copy in the next request.
"""

import os
import re

from otel_agent_diff.values.passwords import CREDENTIAL_PLACEHOLDER
from otel_agent_diff.values.redaction import API_KEY_PREFIXES, redact_if_credential

_MAX_NAME_LENGTH = 64
_BASE64_CONTEXT_LENGTH = 64

_KEY_PREFIXES = (*API_KEY_PREFIXES, "gsk_", "hf_", "xai-", "tvly-", "pplx-", "nvapi-", "whsec_", "ya29.", "ASIA")
# Pairs of a substring that the text must contain, and a pattern that matches a whole word.
_TOKEN_FORMATS = (
    ("eyJ", r"eyJ[\w-]{8,}+(?P<signed>\.[\w-]{8,}+\.[\w-]*+)?"),  # A JSON Web Token, if `signed` matches.
    *(
        (prefix, rf"{prefix}[A-Z\d]{{16}}\b")
        if prefix.isupper()
        else (prefix, rf"{re.escape(prefix)}(?=[\w-]{{0,64}}\d|[A-Za-z]{{24}})[\w-]{{16,}}+")
        if prefix in API_KEY_PREFIXES
        # The other prefixes also start identifiers, such as `hf_hub_download`.
        else (prefix, rf"{re.escape(prefix)}(?=[\w-]{{0,32}}[A-Za-z\d]{{16}})[\w-]{{20,}}+")
        for prefix in _KEY_PREFIXES
    ),
)
_WORD_START_PATTERN = re.compile(r"(?<![\w-])|(?<=\\[nrt])|(?<=\\u[\da-fA-F]{4})|(?<=%[\dA-F]{2})", re.ASCII)
_BASE64_PATTERN = re.compile(rf"[A-Za-z\d+/]{{{_BASE64_CONTEXT_LENGTH}}}")
_LINE_BREAK = r"(?:[\r\n ]|\\++[nr])"
# The same, but the first group of the pattern is the context, which is kept.
_CONTEXT_FORMATS = (
    ("@", r"""(:\\*+/\\*+/[^\s/:@<"'\\]{0,256}+:)(?!\d*+[?#,])[^\s/"'\\]{1,512}(?=@)"""),
    ("earer ", r"(earer )(?<=[Bb]earer )(?=[\w.~+/-]{0,64}\d)(?:[\w.~+/=-]|\\++/){16,}+"),
    ("Basic ", r"""(uthorization\\*+["']?: ?\\*+["']?Basic )[A-Za-z\d+/=]{8,}+"""),
    (
        "PRIVATE KEY",
        rf"(-----BEGIN [A-Z\d ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----){_LINE_BREAK}*+"
        rf"(?:[\w-]{{1,20}}: [\w ,.-]{{1,128}}+{_LINE_BREAK}++){{0,8}}+"
        rf"(?=[A-Za-z\d+/\\]{{16}})(?:[A-Za-z\d+/=]|{_LINE_BREAK}|\\++(?:/|u002[bB]|u003[dD]))++",
    ),
)
_NAME_SUFFIXES = ("key", "token", "secret", "password", "passwd", "passphrase", "authorization", "cookie")
# Listing the capitalizations is several times faster than `re.IGNORECASE`.
_NAME_SUFFIX = f"(?:{'|'.join(f'{name}|{name.title()}|{name.upper()}' for name in _NAME_SUFFIXES)})"
# `escape` is the backslashes before a quote at this depth. With one more, they are a backslash of this depth.
_FIELD_PATTERN = re.compile(
    rf"""{_NAME_SUFFIX}(?P<operator>(?P<escape>\\{{0,15}}+)(?P<quote>["']) ?: ?(?P=escape)(?P=quote))"""
    r"""(?P<value>(?:(?!(?P=quote))[^"\\\n]|(?:(?P=escape)\\){2}|(?P=escape)\\(?P=escape)["']|\\++[^"'\n]){1,8192}+)"""
    r"(?=(?P=escape)(?P=quote))"
)
# As in a form, a query, a header or a configuration file. A value without a digit may be a variable or a word.
_ASSIGNMENT_PATTERN = re.compile(
    rf"""{_NAME_SUFFIX}(?P<operator>(?: ?= ?|: )(?:\\{{0,15}}+["'](?![,:}}\]]))?)"""
    r"(?![a-z_]\w{0,64}+\.[a-z_])"  # An attribute, in code.
    r"(?P<value>(?=[\w.~+/%!@#*-]{0,64}\d)[\w~+/%!@#*-][\w.~+/=%!@#*-]{7,}+)",
    re.ASCII,
)
_MISSING_KEY_PATTERN = re.compile(r'("a(?:pi_key|piKey|ccess_token|ccessToken)(\\{0,15}+)": ?)(?:null|\2"\2")')
_VARIABLE_NAME_PATTERN = re.compile(r"(?:API_?KEY|ACCESS_KEY|SECRET_KEY|TOKEN|SECRET|PASSWORD)$")
_VARIABLE_VALUE_PATTERN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\w[\w.~+/=:-]{15,}", re.ASCII)


def list_environment_secrets() -> tuple[str, ...]:
    """Return the keys in the environment, longest first. Some, such as Azure's, have no recognizable form."""
    values = {os.environ.get(name, "") for name in list(os.environ) if _VARIABLE_NAME_PATTERN.search(name)}
    return tuple(sorted(filter(_VARIABLE_VALUE_PATTERN.fullmatch, values), key=lambda value: (-len(value), value)))


def fill_missing_keys(text: str) -> str:
    """Return `text` with the placeholder where it has an empty API key, so that a replay without a key matches."""
    return _MISSING_KEY_PATTERN.sub(rf'\1\2"{CREDENTIAL_PLACEHOLDER}\2"', text)


def replace_credentials(secrets: tuple[str, ...], text: str) -> str:
    """Return `text` with the placeholder for each of `secrets`, and for each credential of a known form."""
    for keyword, pattern in _CONTEXT_FORMATS:
        if keyword in text:
            text = re.sub(pattern, rf"\1{CREDENTIAL_PLACEHOLDER}", text, flags=re.ASCII)
    for keyword, pattern in _TOKEN_FORMATS:
        if keyword in text:
            text = re.sub(pattern, _redact_token, text, flags=re.ASCII)
    for secret in secrets:
        text = text.replace(secret, CREDENTIAL_PLACEHOLDER)
    lowercase_text = text.lower()
    if any(suffix in lowercase_text for suffix in _NAME_SUFFIXES):
        return _ASSIGNMENT_PATTERN.sub(_redact_named_value, _FIELD_PATTERN.sub(_redact_named_value, text))
    return text


def _redact_token(match: re.Match[str]) -> str:
    text, start = match.string, match.start()
    is_token = (
        all(match.groups())
        and _WORD_START_PATTERN.match(text, start)
        # An image of some megabytes contains a key's prefix by chance.
        and not _BASE64_PATTERN.fullmatch(text, max(0, start - _BASE64_CONTEXT_LENGTH), start)
    )
    return CREDENTIAL_PLACEHOLDER if is_token else match[0]


def _redact_named_value(match: re.Match[str]) -> str:
    text, name_end = match.string, match.start("operator")
    # A call or a subscript, in code. As a lookahead, this would rescan a long value once for each name in it.
    if text.startswith(("(", "["), match.end()):
        return match[0]
    name = re.split(r"\\[nrt]|[^\w-]", text[max(0, name_end - _MAX_NAME_LENGTH) : name_end])[-1]
    return text[match.start() : match.start("value")] + str(redact_if_credential(name, match["value"]))
