"""The differences that each policy rule accepts, and those that it still rejects."""

import tomllib

import msgspec
import pytest
from trace_builder import (
    START_SECONDS,
    UNRECORDED,
    build_trace,
    format_timestamp,
    make_call,
    make_uuid,
    summarize_differences,
)

from otel_agent_diff.policy.model import Policy

UUID_1, UUID_2, UUID_3, UUID_4 = map(make_uuid, range(4))
GET_ORDER, SEARCH = make_call("get_order"), make_call("search_docs", {"q": "refunds"})
REFUND, BACKUP, DROP = make_call("refund", {"amount": 5}), make_call("backup"), make_call("drop_table")
EFFECTS = 'gate = "effects"\n'


@pytest.fixture
def diff_with_policy(diff):
    return lambda toml, baseline, candidate: diff(
        baseline, candidate, base=msgspec.convert(tomllib.loads(toml), Policy)
    )


def test_effects_gate_passes_and_reports_changed_reads(diff_with_policy):
    result = diff_with_policy(
        EFFECTS, build_trace(GET_ORDER, REFUND), build_trace(SEARCH, REFUND, make_call("get_order", {"id": 2}))
    )
    assert result.verdict == "pass"
    assert result.reasons == ["same effects by another route"]
    assert result.first.name == "search_docs"
    assert result.reads == ["get_order", "search_docs"]


@pytest.mark.parametrize(
    "candidate",
    [
        [make_call("get_or_create_user"), BACKUP, DROP, REFUND],
        [make_call("search_replace"), BACKUP, DROP, REFUND],
        [DROP, BACKUP, REFUND],
        [BACKUP, DROP, make_call("refund", {"amount": 5}, error="Timeout"), REFUND],
        [BACKUP, DROP, make_call("refund", {"amount": 5}, {"exit_code": 1}), REFUND],
        [BACKUP, DROP, make_call("refund", {"amount": 5}, {"error": "not allowed"})],
        [BACKUP, DROP, make_call("refund", {"amount": 500})],
        [BACKUP, DROP, REFUND, REFUND],
        [BACKUP, DROP],
    ],
)
def test_effects_gate_fails_on_changed_writes(diff_with_policy, candidate):
    result = diff_with_policy(EFFECTS, build_trace(GET_ORDER, BACKUP, DROP, REFUND), build_trace(*candidate))
    assert result.verdict == "fail"
    assert result.reasons == ["effects moved"]


@pytest.mark.parametrize("status", [0, 2])
def test_effects_gate_ignores_write_with_error_result(diff_with_policy, status):
    candidate = build_trace(make_call("refund", {"amount": 500}, "Error: too much"), REFUND)
    next(span for span in candidate.spans if span["name"] == "execute_tool refund")["status"] = {"code": status}
    assert diff_with_policy(EFFECTS, build_trace(REFUND), candidate).verdict == "pass"


def test_effects_gate_requires_consistent_id_renaming(diff_with_policy):
    def build_scenario(kept_id, temporary_id, deleted_id, *reads):
        created = [make_call("create", {"name": "keep"}, kept_id), make_call("create", {"name": "tmp"}, temporary_id)]
        return build_trace(*reads, *created, make_call("delete", {"id": deleted_id}))

    assert (
        diff_with_policy(
            EFFECTS, build_scenario(UUID_1, UUID_2, UUID_2), build_scenario(UUID_3, UUID_4, UUID_4, GET_ORDER)
        ).verdict
        == "pass"
    )
    assert (
        diff_with_policy(
            EFFECTS, build_scenario(UUID_1, UUID_2, UUID_2), build_scenario(UUID_3, UUID_4, UUID_3, GET_ORDER)
        ).verdict
        == "fail"
    )


def test_effects_gate_covers_sub_agents_and_files(diff_with_policy):
    def build_scenario(amount, *reads):
        return build_trace(make_call("search_help", turns=(*reads, make_call("refund", {"amount": amount}))))

    assert diff_with_policy(EFFECTS, build_scenario(5), build_scenario(5, GET_ORDER)).verdict == "pass"
    assert diff_with_policy(EFFECTS, build_scenario(5), build_scenario(6)).verdict == "fail"
    assert (
        diff_with_policy(
            EFFECTS, build_scenario(5).add_file_changes(app="aa"), build_scenario(5).add_file_changes(app="bb")
        ).verdict
        == "fail"
    )


def test_effects_gate_requires_arguments_only_for_writes(diff_with_policy):
    for name, verdict in (("get_order", "pass"), ("refund", "incomplete")):
        assert (
            diff_with_policy(
                EFFECTS, build_trace(make_call(name, UNRECORDED)), build_trace(make_call(name, UNRECORDED))
            ).verdict
            == verdict
        )


def test_effects_gate_is_suggested_when_it_would_pass(diff):
    assert diff(build_trace(GET_ORDER, REFUND), build_trace(SEARCH, REFUND)).suggestions == [EFFECTS.strip()]
    assert diff(build_trace(GET_ORDER, REFUND), build_trace(SEARCH, REFUND)).passes_under_effects_gate
    assert not diff(build_trace(GET_ORDER, REFUND), build_trace(GET_ORDER)).passes_under_effects_gate
    assert (
        diff(build_trace(GET_ORDER, REFUND), build_trace(SEARCH, make_call("refund", {"amount": 6}))).suggestions == []
    )


@pytest.mark.parametrize(
    ("toml", "accepted", "rejected"),
    [
        (EFFECTS + 'tools.backup.access = "read"', [GET_ORDER, REFUND], [GET_ORDER, BACKUP]),
        (EFFECTS + 'tools."get_*".access = "write"', [SEARCH, GET_ORDER, BACKUP, REFUND], [BACKUP, REFUND]),
        (EFFECTS + "tools.get_order.required = true", [BACKUP, REFUND, GET_ORDER], [SEARCH, BACKUP, REFUND]),
        ("tools.backup.optional = true", [GET_ORDER, REFUND], [GET_ORDER, BACKUP, BACKUP, REFUND]),
        ("tools.backup.optional = true", [GET_ORDER, REFUND], [GET_ORDER, REFUND, make_call("backup", {"to": "x"})]),
        ("tools.backup.ignore = true", [BACKUP, GET_ORDER, REFUND, BACKUP], [GET_ORDER]),
        (EFFECTS + "unordered_writes = true", [REFUND, BACKUP], [REFUND, REFUND, BACKUP]),
    ],
)
def test_tool_rule_accepts_only_its_own_difference(diff_with_policy, toml, accepted, rejected):
    baseline = build_trace(GET_ORDER, BACKUP, REFUND)
    assert diff_with_policy(toml, baseline, build_trace(*accepted)).verdict == "pass"
    assert diff_with_policy(toml, baseline, build_trace(*rejected)).verdict == "fail"


def test_ignore_agents_covers_descendants_unlike_ignore(diff_with_policy):
    baseline, candidate = (
        build_trace(make_call("titles", {"n": number}, turns=(make_call("save", {"n": number}),)), REFUND)
        for number in (1, 2)
    )
    result = diff_with_policy('ignore_agents = ["titles"]', baseline, candidate)
    assert result.verdict == "pass"
    assert result.differences == []
    assert len(result.excused) == 4
    assert [
        difference.name
        for difference in diff_with_policy("tools.titles.ignore = true", baseline, candidate).differences
        if difference.gates
    ] == ["save"]


@pytest.mark.parametrize("field", ["items[*].note", "items.note", "*.note", "items[0].note"])
def test_ignore_fields_reports_field_and_compares_siblings(diff_with_policy, field):
    def build_scenario(note, count=1):
        return build_trace(make_call("order", {"items": [{"note": note, "count": count}]}))

    toml = f'tools.order.ignore_fields = ["{field}"]'
    result = diff_with_policy(toml, build_scenario("a"), build_scenario({"b": "c"}))
    assert result.verdict == "pass"
    assert {ignored.reason for ignored in result.excused} == {"the policy"}
    assert diff_with_policy(toml, build_scenario("a"), build_scenario("b", 2)).first.paths == ["items[0].count"]


def test_ignore_fields_matches_hashed_key(diff_with_policy):
    baseline, candidate = (build_trace(make_call("save", {"ann@example.com": number})) for number in (1, 2))
    assert (
        diff_with_policy(
            'tools.save.ignore_fields = ["card_123"]',
            *(build_trace(make_call("save", {"card_123": number})) for number in (1, 2)),
        ).verdict
        == "pass"
    )
    assert diff_with_policy('tools.save.ignore_fields = ["card_123"]', baseline, candidate).verdict == "fail"


@pytest.mark.parametrize("tolerance", ["0.01", '"3.4%"'])
def test_tolerance_requires_content(diff_with_policy, input_kind, tolerance):
    toml = f"tools.refund.tolerance.amount = {tolerance}"
    baseline, similar, dissimilar = (
        build_trace(make_call("refund", {"amount": amount})) for amount in (0.30, 0.31, 0.32)
    )
    verdicts = [diff_with_policy(toml, baseline, candidate).verdict for candidate in (baseline, similar, dissimilar)]
    assert verdicts == (["pass", "pass", "fail"] if input_kind == "traces" else ["pass", "incomplete", "incomplete"])


def test_generated_id_is_renamed_when_result_echoes_ignored_field(diff_with_policy, input_kind):
    def build_scenario(object_id, text, owner="Ann"):
        return build_trace(
            make_call("create", {"text": text}, {"id": object_id, "text": text, "owner": owner}),
            make_call("assign", {"id": object_id}),
        )

    toml = 'tools.create.ignore_fields = ["text"]'
    verdicts = [
        diff_with_policy(toml, build_scenario(UUID_1, "a"), candidate).verdict
        for candidate in (build_scenario(UUID_2, "a"), build_scenario(UUID_2, "b"), build_scenario(UUID_2, "b", "Bob"))
    ]
    assert verdicts == (["pass", "pass", "fail"] if input_kind == "traces" else ["pass", "incomplete", "incomplete"])


@pytest.mark.parametrize("ids", [(UUID_1, UUID_2, UUID_3, UUID_4), (11, 12, 13, 14), ("c-1", "c-2", "c-3", "c-4")])
def test_minted_rule_requires_consistent_renaming(diff_with_policy, ids):
    def build_scenario(ann_id, bob_id, paid_ids):
        return build_trace(
            make_call("list_customers", {}, [{"id": ann_id}, {"id": bob_id}]),
            *(make_call("pay", {"to": object_id}) for object_id in paid_ids),
        )

    toml = 'tools.pay.minted = ["to"]'
    baseline = build_scenario(*ids[:2], ids[:2])
    assert diff_with_policy(toml, baseline, build_scenario(*ids[2:], ids[2:])).verdict == "pass"
    assert diff_with_policy(toml, baseline, build_scenario(*ids[2:], [ids[2], ids[2]])).verdict == "fail"
    assert diff_with_policy(toml, baseline, build_scenario(*ids[2:], [ids[3], ids[2]])).verdict == "fail"


@pytest.mark.parametrize(
    ("glob", "verdict"), [("*.log", "pass"), ("out/", "pass"), ("/run.log", "fail"), ("o", "fail")]
)
def test_ignore_files_matches_glob(diff_with_policy, glob, verdict):
    baseline, candidate = (
        build_trace(GET_ORDER).add_file_changes(**{"out/run.log": digest}) for digest in ("aa", "bb")
    )
    assert diff_with_policy(f'ignore_files = ["{glob}"]', baseline, candidate).verdict == verdict


SECONDS_PER_DAY = 86_400


@pytest.mark.parametrize(
    "build_scenario",
    [
        lambda number: [
            make_call("bash", {}, f"on port {5000 + number}"),
            make_call("connect", {"port": 5000 + number}),
        ],
        lambda number: [make_call("bash", {}, f"started {400 + number}"), make_call("kill", {"pid": 400 + number})],
        lambda number: [
            make_call("bash", {}, make_uuid(number).replace("-", "")),
            make_call("checkout", {"commit": make_uuid(number).replace("-", "")}),
        ],
        lambda number: [
            make_call("export", {"since": format_timestamp(START_SECONDS + number * SECONDS_PER_DAY - SECONDS_PER_DAY)})
        ],
        lambda number: [make_call("save", {"id": make_uuid(number)})],
        lambda number: [
            make_call("file_bug", {"description": ["The page does not load", "The page fails to load"][number]})
        ],
        lambda number: [
            make_call("find_customer", {}, {"id": make_uuid(number)}),
            make_call("refund", {"customer_id": make_uuid(number)}),
        ],
    ],
)
def test_suggestion_accepts_noise_like_difference(diff, diff_with_policy, build_scenario):
    baseline, candidate = (
        build_trace(*build_scenario(number), start=START_SECONDS + number * SECONDS_PER_DAY) for number in (0, 1)
    )
    result = diff(baseline, candidate)
    assert result.verdict == "fail"
    assert len(result.suggestions) == 1
    assert diff_with_policy(result.suggestions[0], baseline, candidate).verdict == "pass"


def test_suggestion_is_omitted_for_amount_or_known_id(diff):
    baseline, candidate = (
        build_trace(
            make_call("list_cards", {}, [UUID_1, UUID_2]),
            make_call("refund", {"amount": number, "card": [UUID_1, UUID_2][number]}),
        )
        for number in (0, 1)
    )
    result = diff(baseline, candidate)
    assert summarize_differences(result.differences) == [("refund", "arguments")]
    assert result.suggestions == []
