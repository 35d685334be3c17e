"""Build the environment in which instrumentations record content."""

from collections.abc import Mapping

from otel_agent_diff.dialects.declarations import CAPTURE_VARIABLE, LATEST_CONVENTIONS, OPT_IN_VARIABLE
from otel_agent_diff.dialects.registry import INSTRUMENTATIONS

_CONVENTIONS_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT"
_REDACTION_OPT_IN_PREFIX = "gen_ai_unredacted_attributes="  # Makes Strands redact all other attributes.


def get_content_capture_environment(inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that enable content capture in all known instrumentations, on top of `inherited`."""
    variables = {
        variable: value
        for instrumentation in INSTRUMENTATIONS.values()
        for variable, value in instrumentation.capture_environment.items()
    }
    opt_ins = [entry.strip() for entry in inherited.get(OPT_IN_VARIABLE, "").split(",")]
    opt_ins = [entry for entry in opt_ins if entry and not entry.startswith(_REDACTION_OPT_IN_PREFIX)]
    variables[OPT_IN_VARIABLE] = ",".join(dict.fromkeys([*opt_ins, LATEST_CONVENTIONS]))
    variables[_CONVENTIONS_CAPTURE_VARIABLE] = "SPAN_ONLY"
    for variable in (CAPTURE_VARIABLE, _CONVENTIONS_CAPTURE_VARIABLE):
        if inherited.get(variable, "").strip().upper() in ("EVENT_ONLY", "SPAN_AND_EVENT"):
            variables[variable] = "SPAN_AND_EVENT"
    return variables
