"""Credentials are compared only as targets or plain words, passwords never, and a file's content as text."""

import pytest
from msgspec.structs import replace
from trace_builder import build_trace, make_call

from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.policy.model import build_policy
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.passwords import mask_passwords

PASSWORD_TEXTS = [
    "psql postgres://app:{}@db/shop -c 'select 1'",
    "PGPASSWORD={} psql -h db",
    "psql 'host=db password={} user=app'",
    "Server=db;Pwd={};Uid=app",
    "mysql -u root -p{} shop",
    "curl -u bob:{} https://example.com",
    "tool --password {} run",
    "sshpass -p {} ssh db",
    "ALTER USER app WITH PASSWORD '{}'",
    "CREATE USER app IDENTIFIED BY '{}'",
    "db:\n  password: {}\n  port: 1",
    'connect(user="app", password="{}")',
]


@pytest.mark.parametrize(
    ("tool", "key", "values", "expected"),
    [
        ("delete_secret", "secret", ("staging-db", "prod-db"), "fail"),
        ("revoke_key", "api_key", ("k8Zq2xP0", "m3Rt9wLa"), "fail"),
        ("submit_claim", "authorization", ("approved", "denied"), "fail"),
        ("get_weather", "api_key", ("k8Zq2xP0", "m3Rt9wLa"), "pass"),
        ("fetch", "authorization", ("Bearer first", "Bearer second"), "pass"),
        ("delete_password", "password", ("sunshine", "dragon"), "pass"),
        ("login", "pwd", ("sunshine", "dragon"), "pass"),
    ],
)
def test_credential_is_compared_as_target_or_plain_word(diff, tool, key, values, expected):
    result = diff(*(build_trace(make_call(tool, {key: value})) for value in values))
    assert result.verdict == expected
    assert not result.suggestions
    assert not any(value in repr(result) for value in values)


@pytest.mark.parametrize("template", PASSWORD_TEXTS)
def test_password_in_text_does_not_affect_card(template):
    def build_card(text, content):
        call = make_call("bash", {"command": text, "options": {text: 1}}, text)
        return build_trace(call, reply=text).add_log("ERROR", text).build_card(content)

    first, second = (build_card(template.format(password), "none") for password in ("hunter2", "dragon2024"))
    assert first == second
    assert "hunter2" not in repr(build_card(template.format("hunter2"), "all"))


@pytest.mark.parametrize(
    "text",
    [
        "password = request.form['x']",
        "def login(password: str): pass",
        "login(password=new_password)",
        "PGPASSWORD=$DB_PASSWORD psql postgres://app:${PW}@db",
        "PWD=/srv/app make",
        "if password == other",
        "Reset your password: click the link",
        "https://example.com:8080/@zoe",
        "mysql -p shop",
        "tests_pass=12",
    ],
)
def test_mask_passwords_preserves_other_text(text):
    assert mask_passwords(text) == text


def test_text_around_password_is_compared(diff):
    commands = (f"psql postgres://app:hunter2@{host}/shop" for host in ("staging", "production"))
    assert diff(*(build_trace(make_call("bash", {"command": command})) for command in commands)).verdict == "fail"


@pytest.mark.parametrize("arguments", [{"command": "psql postgres://app:hunter2@db/shop"}, {"pwd": "hunter2"}])
@pytest.mark.parametrize(("seed", "expected"), [(0, "pass"), (1, "incomplete")])
def test_password_matches_format_1_card_only_of_same_run(arguments, seed, expected):
    old_card = replace(build_trace(make_call("bash", arguments)).build_card("none"), schema_version=1)
    old_card.tools[0].arguments = Digester(Hasher().copy_for_format_1()).digest_arguments(arguments, 0, 0).fields
    new_card = build_trace(make_call("bash", arguments), seed=seed).build_card("none")
    assert compare_cards(old_card, new_card, build_policy(), Hasher()).verdict == expected


@pytest.mark.parametrize(
    ("tool", "key", "texts", "expected"),
    [
        ("write_file", "content", ('{"a": true}', "{'a': True}"), "fail"),
        ("write_file", "content", ('{"a": 1}', '{"a": 1.0}'), "fail"),
        ("editor", "file_text", ('{"a": 1, "b": 2}', '{"b": 2, "a": 1}'), "fail"),
        ("write_file", "content", ('{"password": "x1"}', "{'password': 'x1'}"), "fail"),
        ("write_file", "content", ('{"password": "x1", "a": 1}', '{"password": "x1", "a": 2}'), "fail"),
        ("write_file", "content", ('{"password": "x1"}', '{"password": "y2"}'), "pass"),
        ("http_post", "body", ('{"a": 1, "b": 2}', '{"b":2,"a":1}'), "pass"),
    ],
)
def test_file_content_is_compared_as_text(diff, tool, key, texts, expected):
    assert diff(*(build_trace(make_call(tool, {"path": "/a", key: text})) for text in texts)).verdict == expected
