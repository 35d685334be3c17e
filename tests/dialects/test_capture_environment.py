import pytest

from otel_agent_diff.dialects.capture import get_content_capture_environment

OPT_IN_VARIABLE = "OTEL_SEMCONV_STABILITY_OPT_IN"
CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT"


@pytest.mark.parametrize(
    ("inherited", "expected"),
    [
        ("", "gen_ai_latest_experimental"),
        ("http/dup, database,", "http/dup,database,gen_ai_latest_experimental"),
        ("gen_ai_latest_experimental,http", "gen_ai_latest_experimental,http"),
        ("http,gen_ai_unredacted_attributes=", "http,gen_ai_latest_experimental"),
    ],
)
def test_opt_in_list_is_extended(inherited, expected):
    assert get_content_capture_environment({OPT_IN_VARIABLE: inherited})[OPT_IN_VARIABLE] == expected


@pytest.mark.parametrize(("inherited", "expected"), [("NO_CONTENT", "SPAN_ONLY"), ("event_only", "SPAN_AND_EVENT")])
def test_span_capture_is_added_to_event_capture(inherited, expected):
    assert get_content_capture_environment({CAPTURE_VARIABLE: inherited})[CAPTURE_VARIABLE] == expected
