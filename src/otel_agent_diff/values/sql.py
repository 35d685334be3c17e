"""Decide whether SQL text only reads. Text that cannot be parsed does not."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from hashlib import blake2b
from typing import TYPE_CHECKING

from otel_agent_diff.values.classification import build_word_set

if TYPE_CHECKING:
    from sqlglot import exp
    from sqlglot.tokenizer_core import Token

MAX_SQL_LENGTH = 20_000
MAX_PARSER_NODES = 10_000  # In addition to two for each token.
MAX_CACHE_SIZE = 4096

_DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "bigquery", "snowflake", "duckdb")
_QUERY_KEYWORDS = build_word_set("select with values from")
_LEADING_KEYWORD_PATTERN = r"(?:[\s(]|--[^\n]*+|/\*(?s:.*?)\*/)*+([A-Za-z]+)"
_EXPLAIN_PATTERN = r"(?i)\s*explain\s+(?:\([\w\s,]*\)\s*|(?:analy[sz]e|verbose|query\s+plan|format\s*=\s*\w+)\s+)*"
# sqlglot leaves these statements unparsed in most dialects.
_METADATA_STATEMENT_PATTERN = (
    r"(?is)(?:show|desc|describe)\s(?!.*\b(?:insert|update|delete|merge|into)\b)[\w\s.,'\"`%*=-]+;?"
    r"|pragma\s+(?:\w+\.)?(?:table_x?info|table_list|index_list|index_x?info|foreign_key_list|database_list)"
    r"\s*(?:\([\w\s'\"`.]*\))?\s*;?"
)
# T-SQL needs no separator between statements, and sqlglot would parse `delete` as a column alias.
_UNSEPARATED_WRITE_PATTERN = r"(?i)^(?:[^']|'[^']*+')*?\sdelete\s+from\s"
# Dialects disagree on whether these start or end a literal or a comment, which may hide a separator.
_AMBIGUOUS_LEXEME_PATTERN = r"[\\#$\[`\r]|/\*|//|--\S"
# The pure functions that sqlglot has no class for, in at least one dialect.
_PURE_FUNCTIONS = build_word_set(
    "now age date time datetime julianday strftime unixepoch curdate curtime getdate sysdate date_part date_format"
    " datename to_char to_date to_timestamp make_date make_interval timezone unix_timestamp from_unixtime typeof total"
    " printf instr field find_in_set version database current_setting cardinality every row_to_json to_json to_jsonb"
    " json_agg jsonb_agg json_build_object jsonb_build_object json_build_array jsonb_build_array json_array_length"
    " jsonb_array_length json_array_elements jsonb_array_elements json_each jsonb_each json_group_array json_valid"
    " json_unquote jsonb_pretty regexp_match regexp_matches octet_length btrim quote quote_ident format_type"
    " pg_size_pretty pg_relation_size pg_total_relation_size pg_database_size pg_typeof pragma_table_info"
    " to_tsvector to_tsquery plainto_tsquery ts_rank similarity"
)

_is_parsing = ContextVar("is_parsing_sql", default=False)
_results_by_hash: dict[bytes, bool | None] = {}  # Keyed by hash, because the processor must retain no content.


def is_read_only_sql(text: str) -> bool | None:
    """Return whether every statement in `text` only reads, or None if `text` starts like a query but does not parse.

    Text longer than `MAX_SQL_LENGTH` is not parsed.
    """
    if len(text) > MAX_SQL_LENGTH:
        return None
    if explain := re.match(_EXPLAIN_PATTERN, text):  # `EXPLAIN ANALYZE` runs its statement.
        text = text[explain.end() :]
    if get_leading_keyword(text) not in _QUERY_KEYWORDS:
        return bool(re.fullmatch(_METADATA_STATEMENT_PATTERN, text.strip()))
    if "/*!" in text:  # MySQL executes such a comment.
        return False
    if re.search(_UNSEPARATED_WRITE_PATTERN, text):
        return False
    # Queries in a loop differ only in their numbers.
    key = blake2b(re.sub(r"\b\d+\b", "1", text).encode(errors="surrogatepass"), digest_size=16).digest()
    try:
        return _results_by_hash[key]
    except KeyError:
        if len(_results_by_hash) >= MAX_CACHE_SIZE:
            _results_by_hash.clear()
        result = _results_by_hash[key] = _parse_and_check(text)
        return result


def get_leading_keyword(text: str) -> str:
    """Return the first word of `text` after any comments and parentheses, in lowercase."""
    match = re.match(_LEADING_KEYWORD_PATTERN, text[:MAX_SQL_LENGTH])
    return match[1].lower() if match else ""


def is_sql_script(text: str) -> bool:
    """Return whether `text` may run several statements, so that an error can leave some of them applied."""
    has_separator = ";" in re.sub(r"'[^']*'", "", text).rstrip("; \t\r\n")
    return has_separator or get_leading_keyword(text) in ("call", "exec", "execute", "do", "begin")


@contextmanager
def suppress_parser_logs() -> Iterator[None]:
    """Drop the warnings that sqlglot logs in this context, because they quote the SQL."""
    _install_log_filter()
    token = _is_parsing.set(True)
    try:
        yield
    finally:
        _is_parsing.reset(token)


def parse_tokens(tokens: "list[Token]", text: str, dialect: str) -> "list[exp.Expr] | None":
    """Return the statements that the `tokens` of `text` form, or None if they do not parse within the node limit."""
    from sqlglot import Dialect

    # The parser backtracks, which takes exponential time on nested calls and on joins without a condition.
    parser = Dialect.get_or_raise(dialect).parser(max_nodes=MAX_PARSER_NODES + 2 * len(tokens))
    try:
        return [statement for statement in parser.parse(tokens, text) if statement]
    except Exception:  # Malformed input also raises RecursionError and others from inside the parser.
        return None


def iter_tokenizations(text: str) -> "Iterator[tuple[str, list[Token]]]":
    """Yield each dialect that can tokenize `text`, with the tokens."""
    import sqlglot  # It takes longer to import than a small diff takes to run.

    for dialect in _DIALECTS:
        with suppress(sqlglot.TokenError):
            yield dialect, sqlglot.tokenize(text, read=dialect)


def _parse_and_check(text: str) -> bool | None:
    may_hide_statement = ";" in text.rstrip("; \t\r\n") and re.search(_AMBIGUOUS_LEXEME_PATTERN, text)
    is_read_only = None
    with suppress_parser_logs():
        for dialect, tokens in iter_tokenizations(text):
            if (statements := parse_tokens(tokens, text, dialect)) is not None:
                is_read_only = all(map(_is_pure_query, statements))
                if not (is_read_only and may_hide_statement):
                    break
    return is_read_only


@cache
def _install_log_filter() -> None:
    import logging

    logging.getLogger("sqlglot").addFilter(lambda _: not _is_parsing.get())


def _is_pure_query(statement: "exp.Expr") -> bool:
    from sqlglot import exp

    if not isinstance(statement, exp.Query | exp.Values | exp.Semicolon):
        return False
    for node in statement.walk():
        if isinstance(node, exp.DML | exp.DDL | exp.Drop | exp.Command | exp.Into | exp.Lock | exp.NextValueFor):
            return False
        if isinstance(node, exp.Anonymous | exp.AnonymousAggFunc) and (
            node.name.lower() not in _PURE_FUNCTIONS or isinstance(node.parent, exp.Dot)
        ):
            return False
        if isinstance(node, exp.Column) and node.table and node.name.lower() == "nextval":
            return False
    return True
