"""The keys of the JSON report are field names, so renaming a field would break the programs that read it."""

import msgspec

from otel_agent_diff import Diff, RunCard, Suite

EXPECTED_KEYS = {
    "verdict reasons violations gate aligner first consequences differences lead main causes reconverges findings"
    " signals suggestions reads gaps configuration channels deltas excused variations notes format_notes"
    " policy_path rows baseline candidate",
    "kind name a b classes paths gates agent changes origin sources errors attribution risk reworded_paths",
    "a b",
    "part path how a b lost_facts gained_facts",
    "source consequences riskiest",
    "a b depth difference",
    "pattern message",
    "missing message remedy allowed",
    "name a b part path reason",
    "name a b rule path status message",
    "name message gates",
    "what agent a b edits",
    "tool path how words",
    "kind text",
    "a b is_bloat gates is_estimate",
    "steps tokens cost time",
    "verdict reasons gate passed succeeded groups problems signals deltas suggestions notes cases policy_path",
    "name verdict baselines candidates passed diffs shown doubt checks",
    "run_id case verdict violations gaps",
    "rule requirement message b name agent arguments",
    "verdict cause cases",
    "name cases gates is_known",
    "count of",
}


def list_keys(*types):
    _, definitions = msgspec.json.schema_components(types)
    return {" ".join(definition["properties"]) for definition in definitions.values() if "properties" in definition}


def test_json_report_keys_match_snapshot():
    assert list_keys(Diff, Suite) - list_keys(RunCard) == EXPECTED_KEYS
