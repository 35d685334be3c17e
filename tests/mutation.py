"""Apply seeded mutations to traces and cards. The results stay well-formed, so they reach the code after decoding."""

import json
from copy import deepcopy

from trace_builder import encode_value

CONTROL_CHARACTERS = "\x1b]0;x\x07\x1b[2J\r\n\x00\x7f\x9b\u202e\u2028\ufffe"
EDGE_CASE_STRINGS = [
    *("", " ", "null", "[]", "{}", "[[]]", "[{}]", "[null]", '""', "0", "-1", "1e999", "NaN", "9" * 5000, "[" * 3000),
    *(CONTROL_CHARACTERS, "\ud83d", "../../x", "a" * 20_000, "<b>&`|*]]>", "{'a': {1, 2}, 3: b'x'}"),
    '{"a": ' * 150 + "1" + "}" * 150,
    *("[REDACTED]", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "tool", "assistant", "text", "tool_call"),
]
EDGE_CASE_NUMBERS = [
    *(0, 1, -1, 2, 7, 10**6, -(10**6), 2**63 - 1, -(2**63), 2**64, 10**30, 10**400),
    *(0.5, -0.0, 1e308, 5e-324),
]
EDGE_CASE_VALUES = [
    *EDGE_CASE_STRINGS,
    *EDGE_CASE_NUMBERS,
    *(None, True, False, [], {}, [[]], [None], [1, "a"], {"": {}}, [{"type": []}], {"content": 1}),
]
EDGE_CASE_TIMESTAMPS = [None, "9" * 400, "0", "1", "-1", str(2**63 - 1), str(2**64 - 1), "1800000000", 1.8e18]


def mutate_trace(text, rng):
    """Return the OTLP JSON lines in `text` with up to 20 spans or log records mutated."""
    requests = [json.loads(line) for line in text.splitlines()]
    record_lists = [
        parent[key] for parent, key in walk_entries(requests) if key in ("spans", "logRecords") and parent[key]
    ]
    for _ in range(rng.choice([1, 2, 5, 20])):
        if records := rng.choice(record_lists):
            _mutate_record(records, rng.choice(rng.choice(record_lists) or records), rng)
    return "".join(json.dumps(request) + "\n" for request in requests)


def mutate_card(card, rng):
    """Mutate the parsed JSON `card` in place and return it. Most fields keep their type, so it still decodes."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        entries = list(walk_entries(card))
        field_name = rng.choice(sorted({key for _, key in entries if isinstance(key, str)}))
        parent, key = rng.choice([entry for entry in entries if entry[1] == field_name])
        value, selector = parent[key], rng.random()
        if selector < 0.2 and (records := card.get(rng.choice(["tools", "turns"]))):
            rng.choice(records)[rng.choice(["parent", "turn"])] = rng.choice([0, 1, 2, 3, -1, 99])
        elif selector < 0.35:
            del parent[key]
        elif isinstance(value, list) and value:
            parent[key] = deepcopy(rng.choices(value, k=rng.randrange(len(value) + 2)))
        elif isinstance(value, dict):
            value[rng.choice(EDGE_CASE_STRINGS)] = rng.choice(EDGE_CASE_STRINGS)
        else:
            replacements_by_type = {str: EDGE_CASE_STRINGS, bool: [not value, None]}
            parent[key] = rng.choice(replacements_by_type.get(type(value), EDGE_CASE_NUMBERS))
    return card


def _mutate_record(records, other_record, rng):
    """Mutate one of `records`, possibly with ids, timestamps or attributes copied from `other_record`."""
    record, selector = rng.choice(records), rng.random()
    if selector < 0.1:
        key = rng.choice(["startTimeUnixNano", "endTimeUnixNano", "timeUnixNano"])
        other_timestamps = other_record.get("startTimeUnixNano"), other_record.get("endTimeUnixNano")
        record[key] = rng.choice([*EDGE_CASE_TIMESTAMPS, *other_timestamps])
    elif selector < 0.2:
        other_ids = other_record.get("spanId"), other_record.get("parentSpanId")
        ids = ["", "0" * 16, "f" * 32, record.get("spanId"), *other_ids]
        record[rng.choice(["parentSpanId", "parentSpanId", "spanId", "traceId"])] = rng.choice(ids)
    elif selector < 0.23:
        records.remove(record)
    elif selector < 0.26:
        records.append(deepcopy(record) | rng.choice([{}, {"spanId": f"{rng.getrandbits(64):016x}"}]))
    elif selector < 0.3:
        record |= rng.choice([{"name": rng.choice(EDGE_CASE_STRINGS)}, {"status": {"code": 2}}])
    elif selector < 0.35:
        record.setdefault("attributes", []).extend(deepcopy(other_record.get("attributes", [])))
    elif entries := [(parent, key) for parent, key in walk_entries(record) if key in ("value", "body")]:
        json_entries = [(parent, key) for parent, key in entries if _parse_embedded_json(parent[key])]
        if json_entries and selector < 0.8:
            parent, key = rng.choice(json_entries)
            document = _parse_embedded_json(parent[key])
            nested_parent, nested_key = rng.choice(list(walk_entries(document)))
            nested_parent[nested_key] = deepcopy(rng.choice(EDGE_CASE_VALUES))
            parent[key] = {"stringValue": json.dumps(document)}
        else:
            parent, key = rng.choice(entries)
            replacement = rng.choice(EDGE_CASE_VALUES)
            parent[key] = {} if replacement is None else encode_value(replacement)


def _parse_embedded_json(any_value):
    try:
        document = json.loads(any_value["stringValue"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return None
    return document if isinstance(document, list | dict) else None


def walk_entries(node):
    """Yield (parent, key) for every dict entry and list item in `node`, recursively."""
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from walk_entries(node[key])
