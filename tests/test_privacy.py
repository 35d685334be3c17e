"""Put a canary string in every part of a span or a log that can hold content, and search all outputs for it."""

import json
import random
import re
from contextlib import closing
from pathlib import Path

import pytest
from commands import collect_all_outputs, invoke_cli
from service.harness import InProcessService
from trace_builder import build_trace, encode_attributes, encode_value, make_call, read_records

from otel_agent_diff.export.otlp_summary import build_card_records
from otel_agent_diff.values.redaction import redact_text

TRACES = sorted(Path(__file__).with_name("fixtures").glob("*.jsonl"))
CANARY = "hunter"
HIGH_ENTROPY_CANARY = "hunterQxTbRwKzPmLvNcYdHsJf"  # It has no digits, so only the entropy check can detect it.

CREDENTIALS_IN_TEXT = [
    "https://zoe:{}@example.com/a",
    "postgres://zoe:p@{}@db/shop",
    "https://example.com/?q=1&api_key={}&page=2",
    "https://example.com/?next=/a?key={}",
    "https://example.com/?X-Amz-Signature={}",
    "Bearer {}",
    "curl -H 'Authorization: Basic {}' example.com",
    'curl -H "X-Api-Key: {}" example.com',
    "curl -s -u zoe:{} example.com",
    'curl -d \'{{"password": "two {}"}}\' example.com',
    'curl -d "{{\\"password\\": \\"{}\\"}}" example.com',
    "Cookie: theme=dark; session={}",
    "export OPENAI_API_KEY={} && run",
    "mysql --password {}",
    "Server=db;Password={};",
    "db:\n  password: {}\n",
    "client = Client(api_key = '{}')",
    "my key is sk-proj-{}0123456789",
    "eyJhbGciOiJIUzI1NiJ9.{0}{0}.{0}",
    "-----BEGIN RSA PRIVATE KEY-----\nMIIE\n{}\n-----END RSA PRIVATE KEY-----",
    "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,1\n\n{}\n",
    "-----BEGIN PGP PRIVATE KEY BLOCK-----\nVersion: GnuPG v2.1\n\n{}\n",
    "PGPASSWORD={0} psql; STRIPE_KEY={0} NPM_TOKEN={0} KEY={0} TOKEN={0} ./run",
    "Server=x;Uid=a;Pwd={};",
    "Protocol=https;AccountKey={}==",
    "password:   {0}\npassword:\t{0}\npassword  = '{0}'",
    "DB_PASSWORD=a&{}",
    "sk_test_{}0123456789",
    "https://{}0123456789@example.com/a",
    "https://{}0123456789:x-oauth-basic@example.com/a",
    "postgres://zoe:a/{}@db/shop",
    "curl -H 'PRIVATE-TOKEN: {}'",
]
NAMED_CREDENTIALS = [
    lambda secret: {"headers": [{"name": "Authorization", "value": secret}]},
    lambda secret: {"headers": [["Accept", "*/*"], ["X-Api-Key", secret]]},
    lambda secret: {"env": [{"Key": "DB_PASSWORD", "Value": secret}]},
]


def build_canary_trace(side):
    """Build a trace with the canary in all content. It varies with `side`, so that a diff would display it."""
    secret = f"{CANARY} {side}"
    data = {
        "to": secret,
        f"{CANARY}{side}@example.com": 1,
        f"{CANARY}_5237144{side}": [secret],
        HIGH_ENTROPY_CANARY + side: 1,
    }
    builder = build_trace(
        make_call("get_page", data | {"url": f"https://{CANARY}.example/{side}"}, data),
        make_call("pay", secret, f"Error: {secret}"),
        make_call("ask", repr(data), json.dumps(data)[:-9], turns=(make_call("get_more", data, [data]),)),
        *(
            make_call("send", error=error + side)
            for error in (secret, HIGH_ENTROPY_CANARY, f"{CANARY}_5237144", f"<{CANARY}@example.com>")
        ),
        seed=ord(side),
        user=secret,
        prompt=secret,
        reply=secret,
        error=secret,
    ).add_file_changes(root=f"/home/zoe/{side}", readme=side)
    builder.set_tool_definitions([{"name": f"{CANARY}{side}", "description": secret}])
    exception = {"exception.type": "ValueError", "exception.message": secret, "exception.stacktrace": secret}
    for span in builder.spans:
        span["name"] += secret
        span["status"]["message"] = secret
        span["events"] = [{"name": name, "attributes": encode_attributes(exception)} for name in ("exception", secret)]
        span["attributes"] += encode_attributes(
            {"url.full": secret, "user.name": secret, "gen_ai.conversation.id": secret}
        )
    for body, template in [
        (secret, None),
        (data, None),
        (f"no card for {secret}", "no card for %s"),
        (secret, secret),
        (f"ERROR:shop:{secret}", secret),
        ("1 left", f"%d left for {CANARY}{side}@example.com"),
        ("got 500", f"got %d from https://example.com/{CANARY}{side}"),
    ]:
        builder.add_log("ERROR", body).logs[-1]["attributes"] = encode_attributes(
            exception | {"log.record.template": template}
        )
    return builder


def find_leaks(outputs, pattern=CANARY):
    return {name: match[0] for name, (_, text) in outputs.items() if (match := re.search(f".{{,60}}{pattern}", text))}


def test_cli_output_has_no_content_at_level_none(tmp_path):
    baseline, candidate = (build_canary_trace(side).write_otlp(tmp_path / f"{side}.jsonl") for side in "ab")
    outputs = collect_all_outputs(baseline, candidate, tmp_path, "--content", "none")
    assert outputs["text"][0] == 1
    assert outputs["card"][0] == 0
    assert find_leaks(outputs, f"(?:{CANARY}|/home/zoe)") == {}
    assert "text" in find_leaks(collect_all_outputs(baseline, candidate, tmp_path, "--content", "all"))


def build_message_trace(side, text):
    """Build a trace with `text` in the prompt, a tool definition, the user's message and every error message."""
    builder = build_trace(make_call("pay", {"side": side}, error="PayError"), user=f"U: {text}", prompt=f"P: {text}")
    password_schema = {"password": {"type": "string", "default": f"{CANARY}{side}"}}
    definition = {"name": "pay", "description": f"D: {text}", "properties": password_schema}
    builder.set_tool_definitions([definition | {"authorization": CANARY} | NAMED_CREDENTIALS[0](CANARY)])
    builder.spans[2]["status"]["message"] = f"E: {text}"
    builder.spans[3]["status"] = {"code": 2, "message": f"M: {text}"}
    return builder


@pytest.mark.parametrize(("level", "expected"), [("none", ""), ("tools", "E"), ("all", "DEMPU")])
@pytest.mark.parametrize("is_stored", [False, True])
def test_messages_follow_content_level(tmp_path, level, expected, is_stored):
    paths = [build_message_trace(side, f"marker {side}").write_otlp(tmp_path / f"{side}.jsonl") for side in "ab"]
    if is_stored:
        paths = [invoke_cli("card", path, "--out", tmp_path / "full", "--content", "all")[1].strip() for path in paths]
    outputs = collect_all_outputs(*paths, tmp_path, "--content", level)
    found = {letter for _, text in outputs.values() for letter in re.findall(r"(\w): marker", text)}
    assert "".join(sorted(found)) == expected


def test_messages_have_no_credential_at_level_all(tmp_path):
    baseline, candidate = (
        build_message_trace(
            side, "\n".join([side, *(text.format(f"{CANARY}2{side}") for text in CREDENTIALS_IN_TEXT)])
        ).write_otlp(tmp_path / f"{side}.jsonl")
        for side in "ab"
    )
    outputs = collect_all_outputs(baseline, candidate, tmp_path, "--content", "all")
    assert "<credential>@example.com" in outputs["show"][1]
    assert find_leaks(outputs) == {}


@pytest.mark.parametrize("template", CREDENTIALS_IN_TEXT)
def test_tool_definition_has_no_credential(template):
    card = build_message_trace("a", f"Example:\n{template.format(CANARY + '2a')}").build_card()
    (definitions,) = card.toolsets.values()
    assert list(definitions) == ["pay"]
    assert CANARY not in repr(card)


def test_otlp_summary_has_no_content():
    assert CANARY not in repr(build_card_records(build_canary_trace("a").build_stored_card(), {}))


def test_service_state_and_cards_have_no_content(tmp_path):
    builder, service = build_canary_trace("a"), InProcessService(tmp_path)
    with closing(service.store):
        service.send_records(builder.spans, builder.logs)
        assert builder.trace_id in service.advance_clock(60)
        state = service.dump_state().decode("latin-1") + "".join(path.read_text("utf-8") for path in tmp_path.iterdir())
    assert find_leaks({"state": (0, state)}) == {}


@pytest.mark.parametrize("trace_path", TRACES, ids=lambda path: path.stem)
def test_service_state_has_no_content_for_any_dialect(tmp_path, trace_path):
    """Every pair of consecutive words in the trace's content serves as a canary."""
    content_json = " ".join(json.dumps(part) for part in extract_content(trace_path, tmp_path))
    phrases = set(re.findall(r"[a-z]{3,} [a-z]{3,}", content_json))
    assert phrases
    service = InProcessService(tmp_path / "served")
    with closing(service.store):
        service.ingest_records(read_records(trace_path.read_bytes(), trace_path.name))
        assert service.advance_clock(1000)
        state = service.dump_state().decode("latin-1")
    assert [phrase for phrase in phrases if phrase in state] == []


def extract_content(trace_path, output_directory):
    _, path = invoke_cli("card", trace_path, "--out", output_directory / "full", "--content", "all")
    card = json.loads(Path(path.strip()).read_text("utf-8"))
    return [step["content"] for step in card["tools"]] + [turn.get("text") for turn in card["turns"]]


def test_error_message_quotes_no_trace_content(tmp_path):
    valid_data, rng = build_canary_trace("a").encode_otlp(), random.Random(0)
    corrupt_inputs = [
        valid_data[:offset] + b'"' + valid_data[offset:] for offset in rng.sample(range(len(valid_data)), 30)
    ]
    for key in ("startTimeUnixNano", "flags", "status", "attributes", "events"):
        builder = build_canary_trace("a")
        builder.spans[1][key] = CANARY
        corrupt_inputs.append(builder.encode_otlp())
    builder = build_canary_trace("a")
    builder.spans[1]["attributes"].append({"key": CANARY, "value": encode_value(1) | {"intValue": CANARY}})
    corrupt_inputs += [builder.encode_otlp(), f"{CANARY}\n".encode(), json.dumps({CANARY: CANARY}).encode()]
    for data in corrupt_inputs:
        (tmp_path / "bad.json").write_bytes(data)
        assert CANARY not in invoke_cli("show", tmp_path / "bad.json", "--content", "none")[1]


def test_cli_output_has_no_credential_at_level_all(tmp_path):
    def save_credential_trace(side):
        texts = [template.format(f"{CANARY}2{side}") for template in CREDENTIALS_IN_TEXT]
        named_credentials = [wrap_secret(f"{CANARY}2{side}") for wrap_secret in NAMED_CREDENTIALS]
        credential_keys = [{text: side} for text in texts]
        steps = [
            make_call("fetch", {"request": arguments, "side": side}, arguments)
            for arguments in (*texts, *named_credentials, *credential_keys)
        ]
        builder = build_trace(*steps, seed=ord(side), reply="\n".join(texts)).add_log("ERROR", "\n".join(texts))
        return builder.write_otlp(tmp_path / f"{side}.jsonl")

    outputs = collect_all_outputs(save_credential_trace("a"), save_credential_trace("b"), tmp_path, "--content", "all")
    assert "<credential>@example.com" in outputs["json"][1]
    assert find_leaks(outputs) == {}


def test_url_password_is_redacted_with_escaped_slashes():
    card = build_trace(make_call("fetch", r'{"url": "https:\/\/zoe:hunter2@example.com"}')).build_card()
    assert card.tools[0].content.arguments == {"url": "https://zoe:<credential>@example.com"}


@pytest.mark.parametrize("wrap_secret", NAMED_CREDENTIALS)
def test_name_value_credential_does_not_affect_digest(wrap_secret):
    baseline, candidate, empty = (
        build_trace(make_call("fetch", wrap_secret(secret))).build_stored_card() for secret in ("one", "other", "")
    )
    assert baseline == candidate != empty


@pytest.mark.parametrize(
    ("baseline_arguments", "candidate_arguments"),
    [
        ({"code": "password=old_hash(x)"}, {"code": "password=new_hash(x)"}),
        ({"columns": ["password", "name"]}, {"columns": ["password", "email"]}),
        ({"reset_password": "no"}, {"reset_password": "yes"}),
    ],
)
def test_credential_lookalike_is_still_compared(tmp_path, baseline_arguments, candidate_arguments):
    baseline, candidate = (
        build_trace(make_call("put", arguments)).write_otlp(tmp_path / f"{side}.jsonl")
        for side, arguments in (("a", baseline_arguments), ("b", candidate_arguments))
    )
    assert invoke_cli(baseline, candidate)[0] == 1


@pytest.mark.parametrize(
    "text",
    [
        "the bearer of bad news kept the secret well",
        "Bearer authentication needs a token: ask for one",
        "curl -H 'Authorization: Bearer $TOKEN' https://example.com:8080/@zoe?sort_order=1",
        "sorted(rows, key=len)",
        "PWD=/srv/app make sort_key=name page_token=2",
        "ssh://git@example.com/shop",
        "git@example.com:shop/task-list-of-everything.git",
    ],
)
def test_redact_text_preserves_text_without_credential(text):
    assert redact_text(text) == text
