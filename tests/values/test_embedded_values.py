"""Digests of documents in strings, credentials in objects, and timestamps in file names."""

import json
import pprint
from datetime import UTC, datetime

import pytest
from trace_builder import START_SECONDS, build_trace, make_call

from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.redaction import CREDENTIAL_PLACEHOLDER

DATA = {"a": [True, None, "it's # 1"], "b": {"c": "x" * 90}}


def digest_arguments(arguments):
    return Digester(Hasher(), keep_values=True).digest_arguments(json.dumps(arguments), 0, 0)


@pytest.mark.parametrize("text", [json.dumps(DATA, indent=2) + "\n", repr(DATA), pprint.pformat(DATA)])
def test_embedded_document_is_parsed_when_strictly_valid(text):
    assert digest_arguments({"content": text}).fields == digest_arguments({"content": DATA}).fields


@pytest.mark.parametrize(
    ("baseline_text", "candidate_text"),
    [
        ('{"private": true}', "{'private': True,}"),
        ('{"private": true}', '{"private": True}'),
        ('{"private": true}', "{'private': true}"),
        ('["a"]', '["a",]'),
        ('["a\\nb"]', '["a\nb"]'),
        ('["a"]  # old', '["a"]  # new'),
        ("{'password': 'a'}  # old", "{'password': 'a'}  # new"),
        ('{"_meta": {"db": "staging"}}', '{"_meta": {"db": "prod"}}'),
    ],
)
@pytest.mark.parametrize("wrap", [lambda text: {"content": text}, lambda text: text])
def test_embedded_document_syntax_change_changes_digest(wrap, baseline_text, candidate_text):
    assert digest_arguments(wrap(baseline_text)).fields != digest_arguments(wrap(candidate_text)).fields


@pytest.mark.parametrize(
    "template",
    ["{'password': '%s',}", "{'password': %s,}", "{'secret': ['%s'],}", "[{'name': 'api_key', 'value': '%s'},]"],
)
def test_embedded_document_is_redacted_when_malformed(template):
    baseline, candidate = (digest_arguments({"content": template % secret}) for secret in ("4711", "4712"))
    assert baseline == candidate
    assert "4711" not in repr(baseline.content)


def test_mcp_metadata_is_ignored():
    arguments = {"_meta": {"anything": 1}, "params": {"n": 1, "_meta": {"progressToken": 7}}}
    assert digest_arguments(arguments).content == {"params": {"n": 1}}


@pytest.mark.parametrize(
    "arguments",
    [
        {"cookies": 200},
        {"authorization": "AWS_IAM"},
        {"authorization": "NONE"},
        {"credentials": "include"},
        {"secret": {"secretName": "prod-db", "defaultMode": 511}},
        {"authorization": [{"role": "admin", "limit": 10, "scopes": ["read"]}]},
        {"page_token": "a", "sort_key": "b", "token": "c", "pwd": "/srv"},
    ],
)
def test_credential_field_retains_ordinary_data(arguments):
    assert digest_arguments(arguments).content == arguments


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"password": "none"}, {"password": CREDENTIAL_PLACEHOLDER}),
        ({"password": 4711}, {"password": CREDENTIAL_PLACEHOLDER}),
        ({"cookies": ["a=b"]}, {"cookies": CREDENTIAL_PLACEHOLDER}),
        ({"cookies": {"user": "x"}}, {"cookies": {"user": CREDENTIAL_PLACEHOLDER}}),
        ({"cookies": [{"name": "sid", "value": "x"}]}, {"cookies": [{"name": "sid", "value": CREDENTIAL_PLACEHOLDER}]}),
        (
            {"credentials": {"user": "bob", "pin": 4711, "otp": "", "more": {"user": "x"}}},
            {"credentials": {"user": "bob", "pin": CREDENTIAL_PLACEHOLDER, "otp": "", "more": CREDENTIAL_PLACEHOLDER}},
        ),
        (
            {"credentials": {"user": "same", "pass": "same"}},
            {"credentials": {"user": CREDENTIAL_PLACEHOLDER, "pass": CREDENTIAL_PLACEHOLDER}},
        ),
        ({"credentials": {"user": "0123456789abcdef01234567"}}, {"credentials": {"user": CREDENTIAL_PLACEHOLDER}}),
        ({"api_key": {"hunter2": "active"}}, {"api_key": {CREDENTIAL_PLACEHOLDER: CREDENTIAL_PLACEHOLDER}}),
        *(
            ({name: "x"}, {name: CREDENTIAL_PLACEHOLDER})
            for name in ("PRIVATE-TOKEN", "X-Vault-Token", "NPM_TOKEN", "PGPASSWORD", "password_confirmation")
        ),
    ],
)
def test_credential_is_neither_retained_nor_digested(arguments, expected):
    assert digest_arguments(arguments).content == expected
    assert digest_arguments(arguments).fields == digest_arguments(expected).fields


@pytest.mark.parametrize("name", ["STRIPE_KEY", "SORT_KEY"])
def test_possible_credential_is_redacted_but_compared(name):
    baseline, candidate = digest_arguments({name: "one"}), digest_arguments({name: "other"})
    assert baseline.content == {name: CREDENTIAL_PLACEHOLDER}
    assert baseline.fields != candidate.fields


def test_redacted_key_keeps_its_path():
    digest = digest_arguments({"https://bob:hunter2@h/x": 200, "https://bob:hunter3@h/y": {"n": 404}})
    leaves = list(Digester(Hasher()).iter_leaves(digest.content))
    assert "hunter" not in repr(digest)
    assert [path for path, _, _ in leaves] == list(digest.fields)
    assert [leaf[1:] for leaf in leaves] == [
        (f"https://bob:{CREDENTIAL_PLACEHOLDER}@h/x", 200),
        (f"https://bob:{CREDENTIAL_PLACEHOLDER}@h/y.n", 404),
    ]


@pytest.mark.parametrize(
    "template",
    [
        "%Y%m%d_%H%M%S",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d%H%M%S",
        "%Y%m%d-%H%M",
        "%Y%m%d_%H%M%S_%f",
        "%Y-%m-%d_%H-%M-%S",
        "%Y%m%d",
    ],
)
@pytest.mark.parametrize(("offset_seconds", "expected"), [(0, "pass"), (7 * 86_400, "fail")])
def test_timestamp_in_file_name_is_noise_only_if_current(template, offset_seconds, expected):
    def build_card(start):
        timestamp = datetime.fromtimestamp(start + offset_seconds, UTC).strftime(template)
        return build_trace(
            make_call("write_file", {"path": f"out/report_{timestamp}.md"}), start=start
        ).build_stored_card()

    assert (
        compare_cards(build_card(START_SECONDS), build_card(START_SECONDS + 200_000), Policy(), Hasher()).verdict
        == expected
    )
