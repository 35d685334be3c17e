"""Normalize the whitespace, keyword case, redundant quoting and trailing semicolon of SQL text.

The result is built from the tokens of the text, not generated from its syntax tree, because sqlglot's generator
rewrites types and functions. Literals, comments and the case of names never change.
"""

import re
from enum import Enum, auto
from hashlib import blake2b
from typing import TYPE_CHECKING

from otel_agent_diff.values.classification import build_word_set
from otel_agent_diff.values.sql import (
    MAX_CACHE_SIZE,
    MAX_SQL_LENGTH,
    iter_tokenizations,
    parse_tokens,
    suppress_parser_logs,
)

if TYPE_CHECKING:
    from sqlglot import exp
    from sqlglot.tokenizer_core import Token

# Dialects disagree on whether a backslash escapes a quote, and so on where the literal ends.
_ESCAPED_QUOTE_PATTERN = r"\\['\"`]"
_KEYWORD_PATTERN = r"[A-Za-z_][\w\s]*"
# PostgreSQL folds an unquoted name to lowercase, so double quotes around any other name are significant.
_REDUNDANT_QUOTING_PATTERN = r'"[a-z_][a-z0-9_]*"|`[A-Za-z_]\w*`|\[[A-Za-z_]\w*\]'
# Without quotes, these words are values.
_VALUE_KEYWORDS = build_word_set(
    "null true false default user session_user system_user current_user current_role current_schema current_catalog"
    " current_date current_time current_timestamp localtime localtimestamp sysdate"
)


class _Edit(Enum):
    KEEP = auto()
    UPPERCASE = auto()
    UNQUOTE = auto()


# By the hash of a statement without its literals. The values hold no content, which the processor must not retain.
_edits_by_hash: dict[bytes, list[_Edit] | None] = {}


def normalize_sql(text: str) -> str:
    """Return the normal form of `text`, or `text` itself if it does not parse or exceeds `MAX_SQL_LENGTH`."""
    if len(text) > MAX_SQL_LENGTH or re.search(_ESCAPED_QUOTE_PATTERN, text):
        return text
    with suppress_parser_logs():
        for dialect, tokens in iter_tokenizations(text):
            if edits := _get_edits(text, tokens, dialect):
                return _apply_edits(text, tokens, edits)
    return text


def _get_edits(text: str, tokens: "list[Token]", dialect: str) -> list[_Edit] | None:
    """Return the edit of each of `tokens`. Statements in a loop differ only in literals, and are parsed once."""
    from sqlglot.tokenizer_core import TokenType

    literal_types = TokenType.STRING, TokenType.NUMBER
    sources = [text[token.start : token.end + 1] for token in tokens]
    template = [
        token.token_type.name if token.token_type in literal_types else f" {source}"
        for token, source in zip(tokens, sources, strict=True)
    ]
    key = blake2b("\0".join([dialect, *template]).encode(errors="surrogatepass"), digest_size=16).digest()
    try:
        return _edits_by_hash[key]
    except KeyError:
        if len(_edits_by_hash) >= MAX_CACHE_SIZE:
            _edits_by_hash.clear()
        edits = _edits_by_hash[key] = _compute_edits(text, tokens, sources, dialect)
        return edits


def _compute_edits(text: str, tokens: "list[Token]", sources: list[str], dialect: str) -> list[_Edit] | None:
    from sqlglot import exp

    if any(source[:1] == "#" or source == "//" for source in sources):  # These start a comment in other dialects.
        return None
    if (statements := parse_tokens(tokens, text, dialect)) is None:
        return None
    nodes = [node for statement in statements for node in statement.walk()]
    if any(isinstance(node, exp.Command) for node in nodes):  # sqlglot did not parse the statement.
        return None
    identifiers = [node for node in nodes if isinstance(node, exp.Identifier)]
    names = {node.name for node in identifiers if not node.quoted}
    names.update(node.name for node in nodes if isinstance(node, exp.Placeholder | exp.Parameter | exp.JSONPathKey))
    ids_with_from = {id(node) for node in nodes if isinstance(node, exp.Select) and node.find(exp.From)}
    name_offsets = {
        node.meta.get("start") for node in identifiers if node.quoted and not _may_be_string(node, text, ids_with_from)
    }
    edits = []
    for token, source, previous in zip(tokens, sources, ["", *sources], strict=False):
        if token.start in name_offsets and re.fullmatch(_REDUNDANT_QUOTING_PATTERN, source):
            edits.append(_Edit.KEEP if source[1:-1].lower() in _VALUE_KEYWORDS else _Edit.UNQUOTE)
        else:
            is_name = source in names or previous in (".", ":", "@", "$")
            edits.append(_Edit.UPPERCASE if not is_name and re.fullmatch(_KEYWORD_PATTERN, source) else _Edit.KEEP)
    return edits


def _may_be_string(identifier: "exp.Identifier", text: str, ids_with_from: set[int]) -> bool:
    """Return whether `identifier` is in double quotes where MySQL and SQLite take a value, as in `SET a = "paid"`."""
    from sqlglot import exp

    column = identifier.parent
    if not isinstance(column, exp.Column) or column.table or text[identifier.meta.get("start", 0)] != '"':
        return False
    if isinstance(column.parent, exp.Select | exp.Alias):
        return id(column.parent_select) not in ids_with_from or column.find_ancestor(exp.Insert) is not None
    if isinstance(column.parent, exp.Predicate | exp.Add | exp.Sub | exp.Mul | exp.Div):
        return column.arg_key != "this"
    return not isinstance(column.parent, exp.Ordered | exp.Group | exp.Returning | exp.Distinct | exp.AggFunc)


def _apply_edits(text: str, tokens: "list[Token]", edits: list[_Edit]) -> str:
    """Join `tokens` with conventional spacing, so that most statements are their own normal form."""
    parts: list[str] = []
    offset = 0
    for token, edit in zip(tokens, edits, strict=True):
        if comment := text[offset : token.start].strip():
            parts.append(comment + "\n")
        offset = token.end + 1
        source = text[token.start : offset]
        if edit is _Edit.UPPERCASE:
            source = " ".join(source.upper().split())
        parts.append(source[1:-1] if edit is _Edit.UNQUOTE else source)
    while parts and parts[-1] == ";":
        parts.pop()
    if comment := text[offset:].strip():
        parts.append(comment)
    return "".join(
        part if _are_adjacent(previous, part) else f" {part}"
        for previous, part in zip(["(", *parts], parts, strict=False)
    )


def _are_adjacent(previous: str, part: str) -> bool:
    return previous in ("(", ".", "$", "@", ":") or part in (",", ")", ";") or (part == "." and not previous.isdigit())
