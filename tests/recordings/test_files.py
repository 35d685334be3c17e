import codecs
import gzip
import json
import random
import stat
from pathlib import Path

import msgspec
import pytest
from commands import invoke_cli
from recordings.builder import RecordingBuilder, build_model_request, build_refund_run, build_result, start_conversation

from otel_agent_diff.errors import InputError
from otel_agent_diff.protocols.model import Request, Response, ToolCall
from otel_agent_diff.recordings.files import is_recording_file, read_recording, write_recording
from otel_agent_diff.recordings.interning import RequestInterner

# Never regenerate this file: it shows that recordings of format 1 still open.
SAMPLE_PATH = Path(__file__).parent / "format_1" / "refund.jsonl"
SAMPLE = SAMPLE_PATH.read_bytes()
LINES = SAMPLE.splitlines(keepends=True)


def serialize_recording(recording):
    return msgspec.json.encode(msgspec.structs.replace(recording, source=""))


def read_data(tmp_path, data):
    (path := tmp_path / "run.jsonl").write_bytes(data)
    return read_recording(path)


def test_format_1_opens():
    recording = read_recording(SAMPLE_PATH)
    assert (recording.case, recording.exit_status, recording.calibration) == ("refund", 0, [])
    assert [event.request.channel for event in recording.events] == ["http", "function", "http", "mcp", "http", "http"]
    first, function, streamed, _, binary, aborted = recording.events
    assert first.request.parameters["tools"][0]["function"]["name"] == "issue_refund"
    assert function.response.body == b'{"result": {"refunded": 49.9}}'
    assert streamed.response.body.endswith(b"data: [DONE]\n\n")
    assert (binary.response.body, binary.request.task_path) == (b"\x89PNG\xff", "0.1")
    assert aborted.response.is_aborted
    assert aborted.request.last_message.message == {"role": "user", "content": "Refund order 7."}
    live_request = RequestInterner().intern_request(build_model_request("chat", messages=start_conversation()))
    assert live_request.last_message.digest == first.request.last_message.digest
    assert "issue_refund" in invoke_cli("show", SAMPLE_PATH)[1]


@pytest.mark.parametrize("name", ["run.jsonl", "run.jsonl.zst"])
def test_round_trip(tmp_path, name):
    recording = read_recording(SAMPLE_PATH)
    write_recording(recording, path := tmp_path / "new" / name)
    assert is_recording_file(path)
    assert path.read_bytes().startswith(b"\x28\xb5\x2f\xfd") == name.endswith(".zst")
    assert serialize_recording(read_recording(path)) == serialize_recording(recording)


def test_random_bodies_round_trip(tmp_path):
    generator, builder, bodies = random.Random(1), RecordingBuilder("\udc80"), []
    pieces = [*rb'{ } [ ] "a" : , 1.0 1e999 "\ud83d" "\u00e9" null'.split(), b" ", b"\r", b"\n", b"\xff", b"\0"]
    pieces += ["\u2028".encode(), b'{"b": 1,  "a":1.50}', b"\n<<<<<<< HEAD\n", b"[" * 3000 + b"]" * 3000]
    for _ in range(1000):
        bodies.append(body := b"".join(generator.choices(pieces, k=generator.randrange(4))))
        builder.add_event(Request(endpoint="POST host/", body=body), Response(body=body))
        message_body = b'{"messages":[%s]}' % body
        builder.add_event(Request(endpoint="POST /", protocol="chat", body=message_body), Response(body=body))
    expected_events = builder.build_recording().events
    events = read_recording(path := builder.write_file(tmp_path / "run.jsonl")).events
    assert [event.response.body for event in events[::2]] == bodies
    assert msgspec.json.encode(events) == msgspec.json.encode(expected_events)
    assert invoke_cli("show", path)[0] == 0


def test_size_is_linear(tmp_path):
    """A system prompt that changes in every turn starts a new chain, whose other messages are still stored once."""
    sizes = []
    for turn_count in (20, 80):
        builder, messages = RecordingBuilder(), start_conversation()
        for index in range(turn_count):
            builder.add_turn(messages, calls=[ToolCall(f"call_{index}", "read", {})], seed=index)
            messages.append(build_result(f"call_{index}", f"part {index} " * 200))
        messages[0] = {"role": "system", "content": "Summarize."}
        builder.add_turn(messages, "Done.")
        data = builder.write_file(tmp_path / "run.jsonl").read_bytes()
        assert data.count(b"part 3 " * 200) == data.count(b"Refund an order. " * 8) == 1
        sizes.append(len(data))
    assert sizes[1] < 4.2 * sizes[0]


@pytest.mark.parametrize(
    "data",
    [
        SAMPLE.replace(b"\n", b"\r\n"),
        codecs.BOM_UTF8 + SAMPLE,
        SAMPLE.rstrip(),
        b"\n" + SAMPLE.replace(b"\n", b" \n\n"),
        SAMPLE.decode().encode("utf-16"),
        gzip.compress(SAMPLE),
    ],
    ids=["crlf", "bom", "no final newline", "blank lines", "utf-16", "gzip"],
)
def test_file_encoding_is_ignored(tmp_path, data):
    assert serialize_recording(read_data(tmp_path, data)) == serialize_recording(read_recording(SAMPLE_PATH))
    assert invoke_cli(SAMPLE_PATH, tmp_path / "run.jsonl")[0] == invoke_cli(SAMPLE_PATH, SAMPLE_PATH)[0]


@pytest.mark.parametrize(
    ("data", "expected_problem"),
    [
        (b"".join(LINES[:5]), "is truncated at line 5"),
        (b"".join(LINES[:5])[:-30], "is truncated at line 5"),
        (gzip.compress(SAMPLE)[:-4], "is truncated"),
        (SAMPLE.replace(b"order 7", b"order 8"), "line 4, was edited"),
        (b"".join(LINES[:4] + LINES[5:]), "lines were added, removed or reordered"),
        (b"".join(LINES[:2] + LINES[3:]), "line 3, refers to"),
        (SAMPLE.replace(b'recording":1', b'recording":2'), "format 2, but this release reads formats up to 1"),
        (b"".join([*LINES[:3], b"<<<<<<< HEAD\n", *LINES[3:]]), "line 4, contains a merge conflict"),
        (b"<<<<<<< HEAD\n" + SAMPLE, "line 1, contains a merge conflict"),
        ("\n".join(json.dumps(json.loads(line)) for line in LINES).encode(), "was reformatted"),
        (SAMPLE * 2, "follows the end of the recording"),
        (json.dumps(json.loads(LINES[0]), indent=2).encode(), "was reformatted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_file_is_refused(tmp_path, data, expected_problem):
    with pytest.raises(InputError, match=expected_problem):
        read_data(tmp_path, data)
    exit_status, output = invoke_cli("show", tmp_path)
    assert exit_status == 2
    assert expected_problem in output


@pytest.mark.parametrize(
    ("data", "expected_problem"),
    [(b"", "is empty"), (b"{}", "header line"), (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS")],
)
def test_other_file_is_refused(tmp_path, data, expected_problem):
    with pytest.raises(InputError, match=expected_problem):
        read_data(tmp_path, data)
    assert not is_recording_file(tmp_path / "run.jsonl")


def test_mutation_is_refused_or_changes_nothing(tmp_path):
    generator, expected = random.Random(2), serialize_recording(read_recording(SAMPLE_PATH))
    for _ in range(1500):
        start = generator.randrange(len(SAMPLE))
        end = start + generator.choice([0, 1, 1, 40, len(SAMPLE)])
        insertion = generator.choice([b"", b"\n", generator.randbytes(1), generator.choice(LINES)])
        try:
            recording = read_data(tmp_path, SAMPLE[:start] + insertion + SAMPLE[end:])
        except InputError as error:
            assert "run.jsonl" in error.problem
        else:
            assert serialize_recording(recording) == expected


def test_interrupted_write_keeps_file(tmp_path):
    class InterruptedEvents(list):
        def __iter__(self):
            yield self[0]
            raise KeyboardInterrupt

    (path := tmp_path / "run.jsonl").write_bytes(SAMPLE)
    recording = build_refund_run().build_recording()
    recording.events = InterruptedEvents(recording.events)
    with pytest.raises(KeyboardInterrupt):
        write_recording(recording, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == SAMPLE


def test_write_keeps_link_and_permissions(tmp_path):
    (target := tmp_path / "target.jsonl").touch(0o600)
    (link := tmp_path / "link.jsonl").symlink_to(target)
    build_refund_run().write_file(link)
    assert link.is_symlink()
    assert is_recording_file(target)
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_invalid_path(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="does not exist"):
        read_recording(tmp_path / "missing.jsonl")
    with pytest.raises(InputError, match="is not a regular file"):
        build_refund_run().write_file(tmp_path)
    with pytest.raises(InputError, match="cannot be written"):
        build_refund_run().write_file(tmp_path / "file" / "run.jsonl")
