"""Find, load and validate a policy in TOML: a dedicated file, or `[tool.otel-agent-diff]` in `pyproject.toml`."""

__lazy_modules__ = ["otel_agent_diff.policy.rule_validation"]

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, get_args

import msgspec

from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.model import (
    AnswerRule,
    CallSelector,
    Gate,
    MissingDataKind,
    Policy,
    ProbeRules,
    Rule,
    SignalKind,
    Thresholds,
    ToolRules,
)
from otel_agent_diff.policy.rule_validation import validate_rule
from otel_agent_diff.policy.toml_reader import check_value_limits, parse_toml, read_toml_text

POLICY_FILE_NAME = "otel-agent-diff.toml"

PolicySource = Policy | str | os.PathLike[str] | None

_PYPROJECT_FILE_NAME = "pyproject.toml"
_TABLE_NAME = "otel-agent-diff"
_TABLE_NAME_PATTERN = "(?i:otel[-_]?agent[-_]?diff)"  # Also matches misspellings, which are refused.
# Matches every TOML form that could define the table.
_TABLE_PREFILTER_PATTERN = rf"""tool["' \t]*(?:[]=]|\.["' \t]*{_TABLE_NAME_PATTERN})"""
_DOCS_HINT = "docs/reference/policies.md lists the keys"
_CHOICES_BY_KEY = {
    "gate": get_args(Gate),
    "answer": get_args(AnswerRule),
    "fail_on": get_args(SignalKind),
    "allow_missing": get_args(MissingDataKind),
    "access": ("read", "write"),
}
_KEY_LOCATIONS = {
    Policy: "above the first [table]",
    Thresholds: "under [thresholds]",
    ToolRules: "under [tools.NAME]",
    ProbeRules: "under [probes.NAME]",
    Rule: "under [[rules]]",
}


def resolve_policy(source: PolicySource, directory: str = os.curdir) -> tuple[Policy, list[str]]:
    """Return the policy that `source` is or names, and notes for the report.

    If `source` is None, search from `directory` upward. A policy found that way gets a note, because it affects the
    verdict although the user did not name it.
    """
    if isinstance(source, Policy):
        return source, []
    if source is not None:
        return load_policy(os.fspath(source)), []
    if path := find_policy_file(os.path.realpath(directory)):
        return load_policy(path), [f"the policy is from {os.path.relpath(path)}"]
    return Policy(), []


def locate_policy(source: PolicySource, directory: str = os.curdir) -> str | None:
    """Return the path of the file that `resolve_policy` reads, or None if it reads none."""
    if source is None:
        path = find_policy_file(os.path.realpath(directory))
        return path and os.path.relpath(path)
    return None if isinstance(source, Policy) else os.fspath(source)


def describe_policy_location(path: str | None) -> str:
    """Describe where a top-level key belongs in the policy at `path`, or in a new policy if `path` is None."""
    if path and os.path.basename(path) == _PYPROJECT_FILE_NAME:
        return f"[tool.{_TABLE_NAME}] in {path}"
    return f"the top of {path}" if path else f"a new file, {POLICY_FILE_NAME}"


def find_policy_file(directory: str) -> str | None:
    """Return the nearest policy file in or above the absolute path `directory`, up to the root of its repository."""
    while True:
        if os.path.isfile(policy_file := os.path.join(directory, POLICY_FILE_NAME)):
            return policy_file
        if os.path.isfile(pyproject := os.path.join(directory, _PYPROJECT_FILE_NAME)) and _defines_policy(pyproject):
            return pyproject
        if os.path.exists(os.path.join(directory, ".git")) or os.path.dirname(directory) == directory:
            return None
        directory = os.path.dirname(directory)


def load_policy(path: str) -> Policy:
    """Load the policy file at `path`. Raise `InputError`, which names the key, if it is invalid."""
    table = _select_policy_table(parse_toml(read_toml_text(path), path), path)
    check_value_limits(table, path)
    _validate_table(table, Policy, "", path)
    _validate_table(table.get("thresholds", {}), Thresholds, "thresholds.", path)
    for tool_name, rules in table["tools"].items() if isinstance(table.get("tools"), dict) else ():
        tool_key = f"tools.{format_toml_key(tool_name)}"
        _validate_table(rules, ToolRules, tool_key + ".", path)
    for probe_name, rules in table["probes"].items() if isinstance(table.get("probes"), dict) else ():
        _validate_table(rules, ProbeRules, f"probes.{format_toml_key(probe_name)}.", path)
    _validate_rules(table.get("rules", []), path)
    policy = msgspec.convert(table, Policy)
    _validate_write_order(policy, path)
    for tool_name, tool_rules in policy.tools.items():
        _validate_tool_rules(tool_rules, f"{path}: tools.{format_toml_key(tool_name)}")
    return policy


def format_toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else format_toml_string(name)


def format_toml_string(text: str) -> str:
    """Quote `text` as printable ASCII, so that text from a trace cannot end the string or control a terminal."""
    characters = (char if " " <= char <= "~" and char not in '"\\' else f"\\U{ord(char):08x}" for char in text)
    return '"' + "".join(characters) + '"'


def format_toml_array(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(format_toml_string, texts))}]"


def _defines_policy(pyproject_path: str) -> bool:
    # Most projects have no policy. For them the prefilter saves the import of `tomllib`, about 3% of a small diff.
    text = read_toml_text(pyproject_path)
    return bool(re.search(_TABLE_PREFILTER_PATTERN, text) and _list_table_names(parse_toml(text, pyproject_path)))


def _list_table_names(document: dict[str, Any]) -> list[str]:
    tool_tables = document["tool"] if isinstance(document.get("tool"), dict) else {}
    return [name for name in tool_tables if re.fullmatch(_TABLE_NAME_PATTERN, name)]


def _select_policy_table(document: dict[str, Any], path: str) -> Any:
    """Return the part of `document` that is the policy. Raise `InputError` if that would leave rules unread."""
    if not (names := _list_table_names(document)):
        if os.path.basename(path) == _PYPROJECT_FILE_NAME:
            raise InputError(f"{path} has no table [tool.{_TABLE_NAME}].", "add the table, or name another file")
        return document
    if misspelled_names := set(names) - {_TABLE_NAME}:
        raise InputError(f"{path}: [tool.{min(misspelled_names)}] is misspelled.", f"write [tool.{_TABLE_NAME}]")
    for key in Policy.__struct_fields__:
        with suppress(KeyError, msgspec.ValidationError):  # An invalid value may belong to another program.
            msgspec.convert({key: document[key]}, Policy)
            problem = f"{path}: {key} is outside [tool.{_TABLE_NAME}], so it would have no effect."
            raise InputError(problem, f"name it tool.{_TABLE_NAME}.{key}")
    return document["tool"][_TABLE_NAME]


def _validate_table(table: Any, schema: type[msgspec.Struct], key_prefix: str, path: str) -> None:
    """Validate `table` against `schema` one key at a time, so that an error can name the key."""
    if not isinstance(table, dict):
        raise InputError(f"{path}: {key_prefix.rstrip('.') or _TABLE_NAME} must be a table.", _DOCS_HINT)
    for key, value in table.items():
        subject = f"{path}: {key_prefix}{format_toml_key(key)}"
        if key not in schema.__struct_fields__:
            raise InputError(f"{subject} is not a policy key.", _suggest_key(key, schema))
        if key == "rules":
            continue
        if isinstance(value, dict) and key in ("tools", "probes", "thresholds"):
            continue
        for item in (value if isinstance(value, list) else [value]) if key in _CHOICES_BY_KEY else ():
            if isinstance(item, str) and item not in _CHOICES_BY_KEY[key]:
                raise InputError(f"{subject} cannot be {item!r}.", _suggest_choice(item, _CHOICES_BY_KEY[key]))
        try:
            msgspec.convert(value, _get_field_types(schema)[key])
        except msgspec.ValidationError as error:
            cause = str(error).partition(" - at")[0]
            raise InputError(f"{subject} has the invalid value {value!r:.80}: {cause}.", _DOCS_HINT) from None


@cache
def _get_field_types(schema: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(schema)}


def _validate_write_order(policy: Policy, path: str) -> None:
    if policy.write_order and not policy.unordered_writes:
        raise InputError(
            f"{path}: write_order has no effect, because all writes are ordered.",
            "add unordered_writes = true, or remove write_order",
        )
    pairs = set(policy.write_order)
    for first, second in policy.write_order:
        if first != second and (second, first) in pairs:
            raise InputError(f"{path}: write_order has {first} and {second} in both orders.", "keep one of these pairs")


def _validate_tool_rules(rules: ToolRules, subject: str) -> None:
    """Raise `InputError` if keys of `rules` contradict each other."""
    if rules.required and (rules.optional or rules.ignore):
        raise InputError(f"{subject} is required, and also optional or ignored.", "keep one of these keys")
    if rules.last_call_succeeds and rules.ignore:
        raise InputError(f"{subject} has last_call_succeeds, and is also ignored.", "keep one of these keys")
    for key in ("prose_fields", "unordered_fields", "varying_fields"):
        if shared_fields := set(getattr(rules, key)).intersection(rules.ignore_fields):
            raise InputError(
                f"{subject} lists {min(shared_fields)!r:.80} in both ignore_fields and {key}.",
                "remove it from ignore_fields to compare it, or else from the other list",
            )


def _validate_rules(tables: Any, path: str) -> None:
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{path}: rules must be an array of tables.", "start each rule with [[rules]], not [rules]")
    for number, table in enumerate(tables, 1):
        name = f"rule {number}" + (f" ({table['tool']:.80})" if isinstance(table.get("tool"), str) else "")
        _validate_selector({key: value for key, value in table.items() if key != "after"}, Rule, name, "", path)
        if "after" in table:
            if not isinstance(table["after"], dict):
                raise InputError(f"{path}: {name}: after must be a table.", 'write after = { tool = "NAME" }')
            _validate_selector(table["after"], CallSelector, name, "after.", path)
        validate_rule(msgspec.convert(table, Rule), f"{path}: {name}")


def _validate_selector(table: dict[str, Any], schema: type[CallSelector], name: str, prefix: str, path: str) -> None:
    if not isinstance(table.get("where", {}), dict):
        raise InputError(f"{path}: {name}: {prefix}where must be a table.", 'write where = { FIELD = "VALUE" }')
    _validate_table(table, schema, f"{name}: {prefix}", path)
    if "tool" not in table:
        raise InputError(f"{path}: {name}: {prefix}tool is missing.", 'add tool = "NAME", or "*" for every tool')


def _suggest_key(key: str, schema: type[msgspec.Struct]) -> str:
    # A common mistake is a valid key in the wrong table, since TOML assigns each key to the preceding header.
    location = next((location for other, location in _KEY_LOCATIONS.items() if key in other.__struct_fields__), None)
    return f"it belongs {location}" if location else _suggest_choice(key, schema.__struct_fields__)


def _suggest_choice(name: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    close_matches = get_close_matches(name[:100], list(choices), 1)
    return f"did you mean {close_matches[0]}?" if close_matches else f"choose from {', '.join(choices)}"
