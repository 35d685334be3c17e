import pytest

from otel_agent_diff.values import tokens

DIGEST = "0123456789abcdef"


@pytest.mark.parametrize("token_class", ["id", "now-ms", "temp-like"])
def test_token_round_trips_class_and_digest(token_class):
    token = tokens.make_token(token_class, DIGEST)
    assert tokens.get_token_class(token) == token_class
    assert tokens.get_token_digest(token) == DIGEST


def test_field_round_trips_tokens():
    expected = [tokens.make_token(token_class, DIGEST) for token_class in ("text", "temp-like")]
    field = tokens.join_tokens(expected)
    assert tokens.split_tokens(field) == expected
    assert tokens.collect_tokens([field, "", field]) == expected * 2
    assert tokens.get_first_token(field) == expected[0]
    assert tokens.has_multiple_tokens(field)
    assert tokens.contains_token_class(field, "temp-like")
    assert not tokens.contains_token_class(field, "temp")
