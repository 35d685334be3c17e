"""Test seeded properties that hold for every format."""

import gzip
import json
import random

import pytest
from converters import FORMAT_ENCODERS, LOG_ENCODERS
from msgspec.structs import replace
from trace_builder import build_trace, make_call

from otel_agent_diff import InputError
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

EDGE_CASE_STRINGS = ["zoë 😀", 'a "quoted_key": 1', "}\n{", "\\", "0x1f", ""]
ALL_ENCODERS = FORMAT_ENCODERS | LOG_ENCODERS
TEXT_FORMATS = [name for name in FORMAT_ENCODERS if not {"gzip", "zstd", "protobuf,"} & {*name.split()}]


def generate_requests(seed, turn_count=4):
    """Generate a random run in two export requests, with the microsecond precision that all formats support."""
    rng = random.Random(seed)

    def generate_call(depth=0):
        number_choices = [0, -1, 2**60, 0.5]
        arguments = {"text": rng.choice(EDGE_CASE_STRINGS), "number": rng.choice(number_choices), "list": [None, True]}
        nested_calls = (generate_call(1),) if not depth and rng.random() < 0.2 else ()
        error = "Timeout" if rng.random() < 0.2 else None
        name = rng.choice(["get_a", "put_b"])
        return make_call(name, arguments, {"text": rng.choice(EDGE_CASE_STRINGS)}, error, nested_calls)

    turns = ([generate_call() for _ in range(rng.randint(1, 2))] for _ in range(turn_count))
    spans = build_trace(*turns, seed=seed).spans
    for span in spans:
        for key in ("startTimeUnixNano", "endTimeUnixNano"):
            span[key] = span[key][:-3] + "000"
    rng.shuffle(spans)
    return [{"resourceSpans": [{"scopeSpans": [{"spans": batch}]}]} for batch in (spans[:2], spans[2:])]


@pytest.mark.parametrize("format_name", FORMAT_ENCODERS)
def test_card_is_identical_in_every_format(load_bytes, format_name):
    for seed in range(8):
        requests = generate_requests(seed)
        (card,) = load_bytes(FORMAT_ENCODERS[format_name](requests))
        # Phoenix stores no instrumentation scopes, and implies OpenInference.
        assert [replace(card, instrumentation=[])] == load_bytes(FORMAT_ENCODERS["OTLP JSON lines"](requests))


@pytest.mark.parametrize("format_name", ALL_ENCODERS)
def test_format_is_detected_in_directory_when_compressed_without_suffix(load_bytes, tmp_path_factory, format_name):
    data, directory = ALL_ENCODERS[format_name](generate_requests(0)), tmp_path_factory.mktemp("traces")
    (directory / "export").write_bytes(gzip.compress(data))
    assert load_cards([directory], "all", Hasher()) == load_bytes(data)


@pytest.mark.parametrize("format_name", TEXT_FORMATS)
def test_card_is_independent_of_json_layout(load_bytes, format_name):
    data = FORMAT_ENCODERS[format_name](generate_requests(1))
    text, documents = data.decode(), []
    while text := text.lstrip():
        document, end_offset = json.JSONDecoder().raw_decode(text)
        documents.append(document)
        text = text[end_offset:]
    layouts = [
        "".join(map(json.dumps, documents)).encode(),
        "".join(json.dumps(document, indent=0) for document in documents).encode(),
        "\n".join(json.dumps(document, indent="\t", sort_keys=True) for document in documents).encode("utf-16"),
        b"".join(json.dumps(document, ensure_ascii=False).encode("utf-8-sig") + b"\r\n\r\n" for document in documents),
        ("\n[" + ",\n".join(map(json.dumps, documents)) + "]").encode(),
    ]
    for layout in layouts:
        assert load_bytes(layout) == load_bytes(data)


@pytest.mark.parametrize("format_name", ALL_ENCODERS)
def test_truncation_is_reported_when_inside_record(load_bytes, format_name):
    data = ALL_ENCODERS[format_name](generate_requests(2, turn_count=2)).rstrip(b"\n")
    for length in [1, 3, 5, len(data) - 1, *random.Random(0).sample(range(1, len(data)), 40)]:
        is_between_records = data.startswith((b"}\n{", b"\n{"), length - 1)
        if is_between_records:
            continue
        try:
            assert all("cut off" in card.unfinished[0] for card in load_bytes(data[:length]))
        except InputError as error:
            assert "input-file" in error.problem
            assert length < 100 or "truncated" in error.problem or "cut off" in error.problem


@pytest.mark.parametrize("format_name", ALL_ENCODERS)
def test_corrupt_bytes_yield_cards_or_input_error(load_bytes, format_name):
    data, rng = ALL_ENCODERS[format_name](generate_requests(3, turn_count=2)), random.Random(format_name)
    for _ in range(60):
        offset = rng.randrange(len(data))
        inserted_bytes, deleted_count = rng.randbytes(rng.choice([0, 1, 1, 4])), rng.choice([0, 1, 1, 30])
        try:
            assert load_bytes(data[:offset] + inserted_bytes + data[offset + deleted_count :])
        except InputError as error:
            assert "input-file" in error.problem
            assert error.hint
