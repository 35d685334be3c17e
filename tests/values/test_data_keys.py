"""A nested object key that may be data is hashed, and comparisons and policies work as if it were not."""

import pytest
from trace_builder import build_trace, make_call, make_uuid

from otel_agent_diff import Policy, diff
from otel_agent_diff.card.serialization import encode_card
from otel_agent_diff.policy.model import ToolRules

DATA_KEYS = ["Alice_Nguyen", "john_smith", "jsmith", "mariaGarcia", "acme-corp", "ibuprofen"]
SCHEMA_KEYS = ["first_name", "zipCode", "address1", "quantity", "categories", "sprocket_id", "X-Request-Id", "x"]


def encode_content_free_card(*calls):
    return encode_card(build_trace(*calls).build_stored_card()).decode()


@pytest.mark.parametrize("key", DATA_KEYS)
def test_card_omits_nested_data_key(key):
    document_id = make_uuid(1)
    card_text = encode_content_free_card(
        make_call("create_report", {"grades": {key: 1}}, {"rows": [{key: {"id": document_id, "log": "took 3 ms"}}]}),
        make_call("send", {"id": document_id}, {"runs": {key: "done in 3 ms"}}),
        make_call("get_grades", {}, {key: {"status": "passed"}}),
        make_call("put", f'{{"grades": {{"{key}": "trunc'),
    )
    assert key not in card_text


@pytest.mark.parametrize("key", SCHEMA_KEYS)
def test_card_keeps_nested_schema_key(key):
    assert f"item.{key}" in encode_content_free_card(make_call("put", {"item": {key: 1}}))


def build_grade_cards(content):
    calls = (make_call("put", {"grades": {"john_smith": grade}}) for grade in "AB")
    return [build_trace(call).build_card(content) for call in calls]


def test_diff_names_data_key_if_cards_have_content():
    assert diff(*build_grade_cards("all")).first.paths == ["grades.john_smith"]


@pytest.mark.parametrize(("ignored_field", "verdict"), [("grades.john_smith", "pass"), ("grades.jane_roe", "fail")])
def test_policy_matches_hashed_key(ignored_field, verdict):
    policy = Policy(tools={"put": ToolRules(ignore_fields=(ignored_field,))})
    assert diff(*build_grade_cards("none"), policy=policy).verdict == verdict


@pytest.mark.parametrize("key", ["Alice_Nguyen", "john_smith", "mariaGarcia"])
def test_card_omits_top_level_key_without_schema_word(key):
    assert key not in encode_content_free_card(make_call("create_badges", {key: 1}, {key: make_uuid(1)}))
