"""Remove the passwords from free text before it is digested, because a digest lets anyone test guesses.

A removed value is not compared, so these patterns match only literal passwords: not a variable, a call or a type.
`redaction` hides much more from display, where a false positive costs nothing.
"""

import re
from functools import cache

from otel_agent_diff.values.yielding import replace_in_lines

CREDENTIAL_PLACEHOLDER = "<credential>"

_compile_pattern = cache(re.compile)
_QUOTED_VALUE = r"""\\"(?:[^"\\\n]){1,256}+\\"|"(?:[^"\\\n]|\\.){1,256}+"|'[^'\n]{1,256}+'"""
# `&` and `,` end an unquoted value only before another assignment or a space.
_UNQUOTED_VALUE = r"""(?:[^\s"'`;&|<>,()\[\]{}\\]|[&,](?=\w)(?![\w.%\[\]-]{1,64}[=:])){1,256}+(?![(\[{])"""
_VALUE = f"(?P<value>{_QUOTED_VALUE}|{_UNQUOTED_VALUE})"
_PASSWORD_NAME = r"(?P<name>pass(?:word|wd|phrase)|(?<![a-z])pwd|(?:db|mysql|pg|redis|smtp|admin|user)_pass)"
_ASSIGNMENT = rf"""(?i){_PASSWORD_NAME}\\?["']?[ \t]{{0,64}}+(?P<operator>[:=][ \t]{{0,64}}+)(?!=){_VALUE}"""
_IDENTIFIED_BY = rf"(?i)\bidentified (?:with \w{{1,64}} )?by (?P<value>{_QUOTED_VALUE})"
_OPTIONS = r"\b[^\n;&|]{0,256}? "
# A keyword that the lowercase text must contain, and a pattern whose group `value` is the password.
_PASSWORD_FORMATS = (
    ("://", r"""://[^\s/:@"']{0,256}+:(?!\d*[/?#,])(?P<value>[^\s/"']{1,256}|[^\s@"']{1,256}+)(?=@)"""),
    ("curl", rf"""\bcurl{_OPTIONS}(?:-u ?|--user[ =])["']?[^\s:]{{1,256}}+:(?P<value>[^\s"';&|]{{1,256}}+)"""),
    ("mysql", rf"\bmysql(?:dump|admin)?{_OPTIONS}-p{_VALUE}"),
    ("mariadb", rf"\bmariadb{_OPTIONS}-p{_VALUE}"),
    ("redis-cli", rf"\bredis-cli{_OPTIONS}(?:-a|--pass) {_VALUE}"),
    (" login ", rf"\b(?:docker|podman|az) login{_OPTIONS}-p {_VALUE}"),
    ("sshpass", rf"\bsshpass -p ?{_VALUE}"),
    ("identified by", _IDENTIFIED_BY),
    ("identified with", _IDENTIFIED_BY),
    (" password '", r"(?i)\b(?:user|role)\b[^\n;]{1,128}? password (?P<value>'[^'\n]{1,256}+')"),
    ("-password ", rf"(?<![\w-])--(?:[a-z]{{1,20}}-)?password (?!-){_VALUE}"),
    *((keyword, _ASSIGNMENT) for keyword in ("passw", "passp", "_pass", "pwd")),
)
PASSWORD_KEYWORDS = tuple(dict.fromkeys(keyword for keyword, _ in _PASSWORD_FORMATS))
_MIN_TEXT_LENGTH = len("pwd=x")
_REFERENCE_PATTERN = r"\$[A-Z_]\w*|\$[{(].*|\$\d|\{.*\}|<.*>|%s|%\w+%|\?|\*+|(?i:yes|no|true|false|on|off|[01])"
# Unquoted, these are code: a type, a keyword, an attribute, or a variable that is named after a password.
_EXPRESSION_PATTERN = (
    r"(?i)none|null|nil|undefined|str|string|bytes|text|any|await|new|not|required|optional|[:$]\w+"
    r"|[a-z_]\w*(?:\.[a-z_]+)+|[a-z_]+(?:password|passwd|pwd|pw|hash)|(?:password|passwd|pwd|pw|hash)[a-z_]+"
)


def mask_passwords(text: str) -> str:
    """Return `text` with each literal password in a URL, a command, a statement or an assignment replaced."""
    return replace_in_lines(_mask_passwords_at_once, text)


def _mask_passwords_at_once(text: str) -> str:
    if not may_contain_password(text):
        return text
    lowercase_text = text.lower()
    for keyword, pattern in _PASSWORD_FORMATS:
        if keyword in lowercase_text:
            text = _compile_pattern(pattern).sub(_mask_match, text)
    return text


def may_contain_password(text: str) -> bool:
    if len(text) < _MIN_TEXT_LENGTH or not (" " in text or ":" in text or "=" in text):
        return False
    return any(map(text.lower().__contains__, PASSWORD_KEYWORDS))


def is_working_directory(name: str, value: str) -> bool:
    """Return whether `name` is the shell's variable `PWD`, as shown by a path in `value`."""
    return name.lower() == "pwd" and bool(re.match(r"[/~]|[A-Za-z]:\\", value))


def _mask_match(match: re.Match[str]) -> str:
    value = match["value"]
    literal = value.strip("\\\"'")
    if not literal or re.fullmatch(_REFERENCE_PATTERN, literal):
        return match[0]
    if "name" in match.re.groupindex and (
        is_working_directory(match["name"], literal) or (literal == value and _is_code_or_prose(match))
    ):
        return match[0]
    prefix = match.string[match.start() : match.start("value")]
    return prefix + value.replace(literal, CREDENTIAL_PLACEHOLDER, 1)


def _is_code_or_prose(assignment: re.Match[str]) -> bool:
    """Return whether the unquoted value of `assignment` is an expression, or the first word of a sentence."""
    value = assignment["value"]
    is_followed_by_word = re.match(r" [a-z]+\b(?!=)", assignment.string[assignment.end() : assignment.end() + 64])
    is_sentence = assignment["operator"].startswith(":") and value.isalpha() and is_followed_by_word
    return bool(is_sentence or re.fullmatch(_EXPRESSION_PATTERN, value))
