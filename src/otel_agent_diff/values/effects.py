"""Classify what the arguments of a call show that it does: by an HTTP method, a SQL statement or a shell command.

Arguments can make any call a write. They make it a read only if the tool's name says that it just executes them.
"""

__lazy_modules__ = [
    "shlex",
    "otel_agent_diff.values.argument_roles",
    "otel_agent_diff.values.shell",
    "otel_agent_diff.values.sql",
]

import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal

import msgspec

from otel_agent_diff.values.argument_roles import is_file_writer
from otel_agent_diff.values.classification import build_word_set, split_words
from otel_agent_diff.values.shell import is_read_only_command
from otel_agent_diff.values.sql import get_leading_keyword, is_read_only_sql, is_sql_script
from otel_agent_diff.values.tool_names import split_tool_name

# A "script" is a write of several parts, some of which an error can leave applied.
type ArgumentEffect = Literal["read", "write", "script"]
type KeyPath = tuple[str | int, ...]  # Object keys and list indexes.
type _KeyRole = Literal[
    "method", "kind", "headers", "sql", "query", "command", "source", "argv", "nested", "url", "output"
]

_MAX_KEY_LENGTH = 100
_MAX_NESTING_DEPTH = 2
_MAX_PREFIX_LENGTH = 500

# Keys are in lowercase, without separators. The role of a "source" depends on the tool.
_KEYS_BY_ROLE: dict[_KeyRole, str] = {
    "method": "method httpmethod requestmethod verb httpverb requesttype"
    " xhttpmethod xhttpmethodoverride xmethodoverride",
    "kind": "type httptype op operation mode",
    "headers": "headers",
    "sql": "sql sqlquery sqlstatement sqlstatements sqlscript sqltext rawsql querysql sqlcommand",
    "query": "query queries statement statements stmt querystring querytext q",
    "command": "command commands cmd cmds commandline shellcommand bashcommand",
    "source": "script code input toolinput arg1 arguments",
    "argv": "args argv",
    "nested": "request requests operations options init config action params kwargs",
    "url": "url uri endpoint",
    "output": "env environment stdin output outputpath outputfile outfile saveto saveas savepath destination"
    " destinationtable",
}
_ROLES_BY_KEY = {key: role for role, keys in _KEYS_BY_ROLE.items() for key in keys.split()}

_EXECUTOR_WORDS = build_word_set("run exec execute do call invoke tool raw local mcp a in")
_SHELL_WORDS = build_word_set("bash sh zsh shell terminal powershell")
_COMMAND_WORDS = build_word_set("command commands cmd cli process subprocess system sandbox container script")
_DATABASE_WORDS = build_word_set(
    "sql db database sqlite postgres postgresql psql pg mysql mssql bigquery snowflake duckdb clickhouse redshift"
)
_QUERY_WORDS = build_word_set("query queries statement read select")
_HTTP_WORDS = build_word_set("http https fetch curl request requests api rest url web make send client")
# What such a tool searches for may look like SQL.
_TEXT_SEARCH_WORDS = build_word_set("web google bing internet docs documentation code grep kb knowledge wiki")

_READ_METHODS = build_word_set("GET HEAD OPTIONS")
_WRITE_METHODS = build_word_set("POST PUT PATCH DELETE")
_BODY_KEYS = build_word_set("body data json payload form")
_WRITE_REQUEST_LINE_PATTERN = r"(?:POST|PUT|PATCH|DELETE) (?:/|https?://)"
_SQL_KEYWORDS = build_word_set(
    "select with values explain show describe desc pragma insert update delete merge replace upsert create drop alter"
    " truncate grant revoke call exec execute begin do set copy vacuum refresh reindex rename lock attach load declare"
)
# These distinguish a statement from a request in natural language, such as "delete from my cart".
_SQL_WRITE_PATTERN = (
    r"(?i)(?:\s|--[^\n]*+|/\*(?s:.*?)\*/)*+(?:begin\s*;\s*|explain\s+analy[sz]e\s+)?"
    r"(?:(?:insert|replace|merge)\s+(?:or\s+\w+\s+|ignore\s+)?into\s+\S+\s*(?:\(|values|select|using)"
    r"|update\s+\S+\s+(?:as\s+)?(?:\w+\s+)?set\s+[^\s=]+\s*="
    r"|delete\s+from\s+[^\s;]+\s*(?:;|$|(?:\s(?:as\s+)?\w+\s+)?(?:where|using)\b)"
    r"|(?:drop|truncate)\s+(?:table|database|schema|view|index)\s+(?:if\s+exists\s+)?[^\s;]+\s*(?:cascade|;|$|(?<=,))"
    r"|(?-i:TRUNCATE\s+[\w.]+\s*(?:;|$)|(?:GRANT|REVOKE|CREATE)\s.*\sON\s|DELETE\s+\w+\s+FROM\s|REFRESH MATERIALIZED\s)"
    r"|call\s+[\w.]+\(|pragma\s+\w+\s*="
    r"|match\s*\((?s:.*)\b(?-i:DELETE|SET|CREATE|MERGE|REMOVE)\s"
    r"|alter\s+table\s+\S+\s+(?:add|drop|rename|alter)\b|create\s+table\s+[^\s(]+\s*(?:\(|as\s+select))"
)
_SQL_STATEMENT_PATTERN = _SQL_WRITE_PATTERN + r"|\s*+(?:select|with)\s(?s:.*)\bfrom\s"
_GRAPHQL_MUTATION_PATTERN = r"(?:\s|#[^\n]*+)*+mutation\b\s*\w*\s*(?:\{|\(\s*\$)"
# These distinguish a shell command from the name of an operation, such as `view`.
_SHELL_SYNTAX_PATTERN = (
    r"[;|&>`]|\$\(|^\.{0,2}/|\s--?[a-zA-Z]|^(?:sudo|rm|mv|cp|dd|mkdir|touch|chmod|chown|kill|git|docker|kubectl|make"
    r"|npm|pip|python3?|node|bash|sh|curl|systemctl|terraform|aws|helm|reboot|shutdown|pkill)\s"
)


class _ToolTraits(msgspec.Struct, frozen=True):
    """What a tool's name shows. An `executes_` trait means that the tool does nothing else."""

    is_shell: bool
    executes_commands: bool
    is_database: bool
    executes_sql: bool
    executes_requests: bool
    searches_text: bool


def classify_arguments(tool_name: str, arguments: Any, is_truncated: bool) -> ArgumentEffect | None:
    """Return the effect that the parsed `arguments` of `tool_name` show, or None if they show none."""
    if type(arguments) is not dict:
        arguments = {"input": arguments}
    elif not any(map(_get_key_role, arguments)):
        return None
    effects = _collect_effects(_get_tool_traits(tool_name), arguments, is_truncated, 0)
    if "script" in effects or "write" in effects:
        return "script" if "script" in effects else "write"
    has_output = any(value and _get_key_role(key) == "output" for key, value in arguments.items())
    return "read" if "read" in effects and not has_output else None


def find_sql_arguments(tool_name: str, arguments: Any) -> list[tuple[KeyPath, str]]:
    """Return the location and the text of each SQL statement in the parsed `arguments`, unless it goes to a file."""
    if type(arguments) is not dict:
        found = _iter_sql_texts(_get_tool_traits(tool_name), arguments, "source", ())
    elif any(map(_get_key_role, arguments)):
        found = _iter_sql_texts(_get_tool_traits(tool_name), arguments, "nested", ())
    else:
        return []
    statements = list(found)
    return [] if statements and is_file_writer(tool_name, arguments) else statements


def is_shell_tool(tool_name: str) -> bool:
    return _get_tool_traits(tool_name).is_shell


def _iter_sql_texts(
    tool: _ToolTraits, value: Any, role: _KeyRole | None, keys: KeyPath
) -> Iterator[tuple[KeyPath, str]]:
    if type(value) is str:
        is_query = role == "query" and not tool.searches_text
        is_executed = (tool.is_database or tool.executes_sql) and role in ("query", "source", "command")
        if ((role == "sql" or is_executed) and get_leading_keyword(value) in _SQL_KEYWORDS) or (
            is_query and re.match(_SQL_STATEMENT_PATTERN, value[:_MAX_PREFIX_LENGTH])
        ):
            yield keys, value
    elif role not in (None, "kind", "headers") and len(keys) <= 2 * _MAX_NESTING_DEPTH:
        if type(value) is dict:
            for key, child in value.items():
                yield from _iter_sql_texts(tool, child, _get_key_role(key), (*keys, key))
        elif type(value) is list:
            for index, child in enumerate(value):
                yield from _iter_sql_texts(tool, child, role, (*keys, index))


def _collect_effects(
    tool: _ToolTraits, arguments: dict[str, Any], is_truncated: bool, depth: int
) -> set[ArgumentEffect | None]:
    effects: set[ArgumentEffect | None] = set()
    for key, value in arguments.items():
        if not value or not (role := _get_key_role(key)):
            continue
        if role == "source" or (role == "command" and tool.is_database):
            role = "command" if tool.is_shell else "query" if tool.is_database or tool.executes_sql else role
        if role == "headers":
            methods = [value[name] for name in value if _get_key_role(name) == "method"] if type(value) is dict else []
            if tool.executes_requests and any(method in _WRITE_METHODS for method in map(str, methods)):
                effects.add("write")
        elif role == "kind" or (type(value) is str and role in ("nested", "source", "url")):
            if type(value) is str and _states_write_method(tool, value, arguments):
                effects.add("write")
        elif type(value) is dict:
            if role in ("nested", "source", "argv", "command") and depth < _MAX_NESTING_DEPTH:
                effects |= _collect_effects(tool, value, is_truncated, depth + 1)
        elif type(value) is list and all(type(item) is dict for item in value):
            for item in value if depth < _MAX_NESTING_DEPTH else ():
                item_effects = _collect_effects(tool, item, is_truncated, depth + 1)
                if "write" in item_effects or "script" in item_effects:
                    effects.add("script" if len(value) > 1 or "script" in item_effects else "write")
            if role == "command" and tool.is_shell:
                effects.add("script")
        elif role == "method":
            effects.add(_classify_method(tool, value, _has_url(arguments)))
        elif role == "command":
            effects.add(_classify_command(tool, _join_command(key, value, arguments), is_truncated))
        elif role in ("sql", "query"):
            is_list = type(value) is list and all(type(item) is str for item in value)
            if type(text := ";\n".join(value) if is_list else value) is str:
                effects.add(_classify_query(tool, text, role == "sql", is_truncated))
    return effects


def _classify_method(tool: _ToolTraits, method: Any, has_url: bool) -> ArgumentEffect | None:
    if type(method) is not str:
        return None
    if method.upper() in _READ_METHODS:
        return "read" if tool.executes_requests else None
    if method.upper() in _WRITE_METHODS:  # Elsewhere, "post" may be a method of shipping.
        return "write" if method.isupper() or has_url or tool.executes_requests else None
    return "write" if tool.executes_requests and method.isupper() else None


def _states_write_method(tool: _ToolTraits, text: str, arguments: dict[str, Any]) -> bool:
    """Return whether `text`, under a key that does not name it as one, is or starts with an HTTP method that writes."""
    if text[:_MAX_KEY_LENGTH].upper() not in _WRITE_METHODS:
        return tool.executes_requests and bool(re.match(_WRITE_REQUEST_LINE_PATTERN, text))
    is_content_type = text in ("post", "Post") and _BODY_KEYS.isdisjoint(arguments)  # As opposed to a page.
    return not is_content_type and (tool.executes_requests or _has_url(arguments))


def _has_url(arguments: dict[str, Any]) -> bool:
    return "url" in map(_get_key_role, arguments)


def _join_command(key: str, value: Any, arguments: dict[str, Any]) -> str:
    """Return the command line that `value` and any separate argument list make, or "" if they have other types."""
    parts = [value, *(extra for name, extra in arguments.items() if extra and _get_key_role(name) == "argv")]
    if not all(type(part) is str or (type(part) is list and all(type(item) is str for item in part)) for part in parts):
        return ""
    if type(value) is list and (key.lower().endswith("s") or " " in value[0]):  # Command lines, not the words of one.
        parts[0] = "\n".join(value)
    return " ".join(part if type(part) is str else shlex.join(part) for part in parts)


def _classify_command(tool: _ToolTraits, command: str, is_truncated: bool) -> ArgumentEffect | None:
    if not tool.is_shell and not re.search(_SHELL_SYNTAX_PATTERN, command[:_MAX_PREFIX_LENGTH]):
        return None
    if is_truncated or _ends_with_ellipsis(command) or not is_read_only_command(command):
        return "script"
    return "read" if tool.executes_commands else None


def _classify_query(tool: _ToolTraits, text: str, is_declared_sql: bool, is_truncated: bool) -> ArgumentEffect | None:
    prefix = text[:_MAX_PREFIX_LENGTH]
    if not is_declared_sql and tool.searches_text:
        return None
    if re.match(_GRAPHQL_MUTATION_PATTERN, prefix):
        return "write"
    keyword = get_leading_keyword(text)
    is_sql = is_declared_sql or (tool.executes_sql and keyword in _SQL_KEYWORDS) or re.match(_SQL_WRITE_PATTERN, prefix)
    if not is_sql and not (keyword in ("select", "with") and re.search(r"(?i)\bfrom\b|[;(]", text)):
        return None
    is_read_only = None if is_truncated or _ends_with_ellipsis(text) else is_read_only_sql(text)
    if is_read_only or (is_read_only is None and not is_sql and not tool.is_database):
        return "read" if is_read_only and tool.executes_sql else None
    return "script" if is_truncated or is_sql_script(text) else "write"


def _ends_with_ellipsis(text: str) -> bool:
    """Return whether `text` ends as instrumentations mark a value that they truncated."""
    ending = text[-40:].rstrip().lower()
    return ending.endswith("…") or (ending.endswith("...") and not ending.endswith("/...")) or "truncated" in ending


@lru_cache(maxsize=4096)
def _get_key_role(key: object) -> _KeyRole | None:
    return _ROLES_BY_KEY.get("".join(split_words(str(key)[-_MAX_KEY_LENGTH:])))


@lru_cache(maxsize=4096)
def _get_tool_traits(tool_name: str) -> _ToolTraits:
    words = set(split_tool_name(tool_name))
    nouns = words - _EXECUTOR_WORDS
    is_database = bool(words & _DATABASE_WORDS)
    executes_commands = bool(words) and nouns <= _SHELL_WORDS | _COMMAND_WORDS
    return _ToolTraits(
        is_shell=bool(words & _SHELL_WORDS) or (executes_commands and bool(nouns - {"script"} or words == {"exec"})),
        executes_commands=executes_commands,
        is_database=is_database,
        executes_sql=bool(words) and nouns <= _DATABASE_WORDS | _QUERY_WORDS,
        executes_requests=bool(nouns) and nouns <= _HTTP_WORDS,
        searches_text=not is_database and bool(words & _TEXT_SEARCH_WORDS),
    )
