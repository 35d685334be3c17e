import time

import pytest

from otel_agent_diff.values.facts import MAX_FACT_COUNT, MAX_TEXT_LENGTH, UNKNOWN_FACTS, digest_facts, iter_facts
from otel_agent_diff.values.hashing import Hasher


def list_facts(text):
    return sorted({(fact.kind.value, fact.normal_form) for fact in iter_facts(text) if fact.kind != "unit"})


@pytest.mark.parametrize(
    "spellings",
    [
        [
            "49",
            "$49",
            "49.00 USD",
            "49USD",
            "USD49",
            "**$49.0**",
            "€49,00",
            "(49)",
            "total:49.",
            "退款49元",
            "\uff14\uff19",
        ],
        ["1234.5", "$1,234.50", "1.234,50 €", "1'234.50"],
        ["1500000", "$1.5M", "1.5 million", "1,500k"],
        ["-5", "-$5", "$-5.00", "\u22125", "\u2013$5"],
        ["3-5 days", "3 to 5 days", "3\u20135 days", "$3-$5"],
        ["30 days", "a 30-day trial", "the 30th", "30%", "30GB"],
        ["#W123", "order W123.", "`W123`"],
        ["2024-05-20", "May 20, 2024", "20th of May 2024"],
        ["2024-05-21 18:00", "2024-05-21T18:00:00Z", "May 21, 2024 at 6 PM"],
        ["14:00", "2 PM", "2:00 p.m.", "14:00:00"],
        ["bob@example.com", "<Bob@Example.com>,", "mailto:bob@example.com"],
        ["https://www.example.com/help/", "example.com/help", "[help](http://Example.com/help)."],
        ["docs/notes.md", "`./docs/notes.md`"],
    ],
)
def test_spellings_have_one_normal_form(spellings):
    assert list_facts(spellings[0])
    assert [list_facts(text) for text in spellings] == [list_facts(spellings[0])] * len(spellings)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("$49", "$490"),
        ("$49", "$4.9"),
        ("$49", "-$49"),
        ("$49", "$49k"),
        ("$49", "$49 million"),
        ("1,000", "1.000"),
        ("seat 14A", "seat 14B"),
        ("code ZFAQKY", "code ZFAQKX"),
        ("v1.2.3", "v1.3.2"),
        ("May 20", "June 20"),
        ("9 AM", "9 PM"),
        ("10.0.0.1", "10.0.1.0"),
        ("example.com/a", "example.org/a"),
        ("https://example.com/orders/1", "https://example.com/orders/2"),
        ("/etc/hosts", "/etc/shadow"),
        ("the password reset fee is $49", "the password reset fee is $490"),
        ("the access token limit is now 500", "the access token limit is now 900"),
    ],
)
def test_different_facts_differ(first, second):
    assert list_facts(first) != list_facts(second)


@pytest.mark.parametrize("text", ["URGENT: read and/or reply, e.g. today.", "Steps:\n1. Open it.\n2) Close it.", ""])
def test_plain_words_have_no_facts(text):
    assert list_facts(text) == []


@pytest.mark.parametrize(
    "template",
    [
        "Log in with password={}",
        "Your temporary password is {}.",
        "The password for the portal is now: **{}**",
        "Your PIN: {}",
        "Use verification code {} today",
        "The API key is {}",
        "Open https://bob:{}@example.com/login",
        "Open https://example.com/login?token={}",
        "Send Authorization: Bearer {}",
    ],
)
@pytest.mark.parametrize("secrets", [("hunter2", "tiger77"), ("482913", "771204")])
def test_credentials_are_not_digested(template, secrets):
    first, second = (digest_facts(template.format(secret), Hasher()) for secret in secrets)
    assert first == second


def test_facts_past_a_limit_are_unknown():
    assert digest_facts(" ".join(map(str, range(MAX_FACT_COUNT))), Hasher()) != UNKNOWN_FACTS
    assert digest_facts(" ".join(map(str, range(MAX_FACT_COUNT + 1))), Hasher()) == UNKNOWN_FACTS
    assert digest_facts("a" * (MAX_TEXT_LENGTH + 1), Hasher()) == UNKNOWN_FACTS


@pytest.mark.parametrize("unit", ["1,", "1.", "a.", "a@", "a-", "1-", "/a", "pin is ", "1,11,", "x://", "a", "1"])
def test_extraction_time_is_linear(unit):
    start = time.process_time()
    list_facts(unit * (100_000 // len(unit)) + "1@.")
    assert time.process_time() - start < 2
