"""Digest keys through the command line and `diff()`, for a user who has no key yet."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff import InputError, diff
from otel_agent_diff.card.otlp_encoding import encode_card_attributes
from otel_agent_diff.card.serialization import decode_card, encode_card, seal_card
from otel_agent_diff.dialects.worktree import FILES_ROOT_ATTRIBUTE, encode_change_attributes
from otel_agent_diff.observations import FileChange
from otel_agent_diff.sources.loader import ReadOptions, load_cards
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import resolve_hasher

PROGRAM = [sys.executable, "-m", "otel_agent_diff"]
KEY_PATH = Path("config/otel-agent-diff/key")


@pytest.fixture(autouse=True)
def new_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def run_command(*arguments, key="", stdin=None):
    env = os.environ | {"OTEL_AGENT_DIFF_KEY": key}
    return subprocess.run([*PROGRAM, *arguments], capture_output=True, text=True, timeout=60, env=env, input=stdin)


def write_trace(path, tool="pay", user="Pay me.", **arguments):
    Path(path).parent.mkdir(exist_ok=True)
    build_trace(make_call(tool, arguments or {"amount": 5}), user=user, seed=path).write_otlp(Path(path))
    return path


def write_cards(source, directory, key=""):
    process = run_command("card", source, "--out", directory, key=key)
    assert process.returncode == 0, process.stderr
    return read_cards(directory)


def read_cards(directory):
    return [decode_card(path.read_bytes(), path.name) for path in Path(directory).glob("*.json")]


def test_right_guesses_cannot_be_confirmed_without_the_key():
    secrets = {"amount": 1249.5, "birth_date": "1984-03-12", "pin": 4821}
    trace = write_trace("run.json", **secrets)
    (guess,) = write_cards(write_trace("guess.json", **secrets), "guess", key="none")
    guessed_tokens = {guess.tools[0].arguments[name] for name in secrets}

    def find_confirmed_tokens(card):
        return {token for token in guessed_tokens if token.encode() in encode_card(card)}

    assert find_confirmed_tokens(write_cards(trace, "unkeyed", key="none")[0]) == guessed_tokens
    result = diff(trace, trace, content="none")
    assert not KEY_PATH.exists()
    assert run_command("accept", "accepted", trace).returncode == 0
    for card in (result.baseline, result.candidate, *write_cards(trace, "cards"), *read_cards("accepted")):
        assert card.key_id
        assert not find_confirmed_tokens(card)
    assert diff(result.baseline, trace).verdict == "pass"


def test_parallel_commands_share_one_key_and_print_one_line():
    trace = write_trace("run.json")
    commands = [[*PROGRAM, "card", trace, "--out", f"cards{index}"] for index in range(4)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for command in commands]
    (line,) = b"".join(process.communicate(timeout=60)[1] for process in processes).splitlines()
    assert b"`otel-agent-diff key`" in line
    assert len({read_cards(f"cards{index}")[0].key_id for index in range(4)}) == 1
    key = run_command("key").stdout.strip()
    assert key.encode() not in line
    KEY_PATH.unlink()
    assert run_command("cards0", trace).returncode == 3
    assert run_command("cards0", trace, key=key).returncode == 0


def test_reading_commands_create_no_key():
    trace = write_trace("run.json")
    for arguments in ([trace, trace], [trace, trace, "--content", "none"], ["show", trace], ["learn", trace, trace]):
        assert run_command(*arguments).returncode == 0
    assert not Path("config").exists()


def test_policy_selects_unkeyed_cards_unless_variable_is_set():
    Path("otel-agent-diff.toml").write_text("keyed = false\n")
    trace = write_trace("run.json")
    assert write_cards(trace, "unkeyed")[0].key_id is None
    assert write_cards(trace, "keyed", key="secret")[0].key_id
    assert not Path("config").exists()


def test_unwritable_configuration_directory_stops_only_new_keyed_cards():
    Path("config").write_text("a file")
    trace = write_trace("run.json")
    process = run_command("card", trace, "--out", "cards")
    assert process.returncode == 2
    assert "OTEL_AGENT_DIFF_KEY" in process.stderr
    assert not read_cards("cards")
    assert run_command(trace, trace, "--content", "none").returncode == 0


@pytest.mark.parametrize(("card_key", "diff_key"), [("", ""), ("", "none"), ("", "other"), ("none", "other")])
def test_trace_is_digested_as_card_on_either_side(card_key, diff_key, monkeypatch):
    write_cards(write_trace("run.json"), "cards", key=card_key)
    monkeypatch.setenv("OTEL_AGENT_DIFF_KEY", diff_key)
    for trace, expected in ((write_trace("rerun.json"), "pass"), (write_trace("changed.json", amount=6), "fail")):
        assert diff("cards", trace).verdict == diff(trace, "cards").verdict == expected
    assert run_command("-", "cards", key=diff_key, stdin=Path("rerun.json").read_text()).returncode == 0


def test_trace_is_digested_as_card_in_otlp_records():
    (card,) = write_cards(write_trace("run.json"), "cards")
    (attributes,) = encode_card_attributes(card)
    encoded = [{"key": name, "value": {"stringValue": str(value)}} for name, value in attributes.items()]
    span = {"traceId": card.run_id, "spanId": "1" * 16, "name": "card", "attributes": encoded}
    Path("otlp.json").write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
    assert diff("otlp.json", "run.json").verdict == diff("run.json", "otlp.json").verdict == "pass"


def test_directory_may_mix_traces_with_keyed_and_unkeyed_cards():
    for name, key in (("first", ""), ("second", "none")):
        write_cards(write_trace(f"{name}.json", user=name), "baselines", key=key)
    write_trace("baselines/third.json", user="third")
    for name in ("first", "second", "third"):
        write_trace(f"runs/{name}-rerun.json", user=name)
    for sides in (("baselines", "runs"), ("runs", "baselines")):
        assert [case.verdict for case in diff(*sides).cases] == ["pass"] * 3


@pytest.mark.parametrize("users", [["first"], ["first", "second", "third"]])
@pytest.mark.parametrize(("tool", "expected_status"), [("pay", 3), ("delete_account", 1)])
def test_different_keys_fail_only_on_changed_route(users, tool, expected_status):
    for user in users:
        write_trace(f"old/{user}.json", user=user)
        write_trace(f"new/{user}.json", tool if user == "first" else "pay", user=user)
    write_cards("old", "baselines", key="one")
    write_cards("new", "cards", key="two")
    for candidate in ("cards", "new"):
        process = run_command("baselines", candidate, "--allow-missing", "arguments")
        assert process.returncode == expected_status, process.stdout
        assert expected_status == 1 or "OTEL_AGENT_DIFF_KEY" in process.stdout


@pytest.mark.parametrize(("first_key", "second_key"), [("none", ""), ("none", "secret"), ("", "none")])
def test_accept_keeps_key_of_its_directory(first_key, second_key):
    run_command("accept", "baselines", write_trace("first.json"), key=first_key)
    (card,) = read_cards("baselines")
    for trace in (write_trace("changed.json", amount=6), write_trace("second.json", user="Another case.")):
        process = run_command("accept", "baselines", trace, key=second_key)
        assert ("was not used" in process.stderr) == bool(second_key)
    assert [card.key_id for card in read_cards("baselines")] == [card.key_id] * 2


def test_accept_refuses_second_key():
    run_command("accept", "baselines", write_trace("first.json"), key="secret")
    process = run_command("accept", "baselines", write_trace("second.json", user="Another case."))
    assert process.returncode == 2
    assert "OTEL_AGENT_DIFF_KEY" in process.stderr
    assert len(read_cards("baselines")) == 1


def test_accept_refuses_failed_run_unless_expected():
    trace = build_trace(make_call("pay", {"amount": 5}))
    next(span for span in trace.spans if span["name"].startswith("invoke_agent"))["status"] = {"code": 2}
    trace.write_otlp(Path("failed.json"))
    process = run_command("accept", "baselines", "failed.json")
    assert process.returncode == 2
    assert "--expect-failure" in process.stderr
    assert not read_cards("baselines")
    assert run_command("accept", "baselines", "failed.json", "--expect-failure").returncode == 0
    assert "unchanged" in run_command("accept", "baselines", "failed.json").stdout


def test_case_attribute_without_effect_is_reported():
    trace, options = write_trace("run.json"), ReadOptions(case_attribute="gen_ai.agent.name")
    write_cards(trace, "unnamed")
    run_command("card", trace, "--out", "named", "--case-attribute", options.case_attribute)
    with pytest.raises(InputError, match="--case-attribute"):
        diff("unnamed", "unnamed", read_options=options)
    assert "does not apply to cards" in diff("unnamed", trace, read_options=options).notes[-1]
    assert "does not apply to cards" in run_command("show", "named", "--case-attribute", "other").stderr
    assert not diff("named", trace, read_options=options).notes


@pytest.mark.parametrize(("file_hash", "expected"), [("a" * 64, "pass"), ("b" * 64, "fail")])
def test_plain_file_hashes_compare_with_keyed_ones(file_hash, expected):
    for name, sha256, hasher in (("old", "a" * 64, Hasher()), ("new", file_hash, resolve_hasher(keyed=True))):
        trace = build_trace(make_call("edit", {"line": 1}), seed=name)
        attributes = encode_change_attributes([FileChange("main.py", "mod", sha256, 1)], hasher)
        attributes[FILES_ROOT_ATTRIBUTE] = "/project"
        encoded = [{"key": key, "value": {"stringValue": str(value)}} for key, value in attributes.items()]
        document = json.loads(trace.encode_otlp())
        spans = document["resourceSpans"][0]["scopeSpans"][0]["spans"]
        spans.append(spans[0] | {"spanId": "1" * 16, "name": "watch_files", "attributes": encoded})
        Path(f"{name}.json").write_text(json.dumps(document))
    assert diff("old.json", "new.json").verdict == expected


def test_trace_is_digested_by_the_format_of_its_card():
    Path("baselines").mkdir()
    for name, hasher, version in (("old", Hasher().copy_for_format_1(), 1), ("new", Hasher(), 2)):
        trace = write_trace(f"runs/{name}.json", "bash", name, command="psql postgres://app:hunter2@db/shop")
        (card,) = load_cards([trace], "none", hasher)
        card.schema_version = version
        Path(f"baselines/{name}.json").write_bytes(encode_card(seal_card(card)))
    for sides in (("baselines", "runs"), ("baselines/old.json", "runs/old.json")):
        assert diff(*sides).verdict == diff(*reversed(sides)).verdict == "pass"
