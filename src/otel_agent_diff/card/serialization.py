"""Seal, encode and decode a card.

A card file is JSON with a fixed key order and one line per step, so that it can be committed and reviewed. Its
fingerprints are hashes for finding equal runs, and its seal is a SHA-256 checksum that detects edits.
"""

import re
from hashlib import sha256
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from otel_agent_diff.card.model import CARD_FORMAT_VERSION, Channels, RunCard
from otel_agent_diff.card.ordering import compute_order_intervals, group_steps_by_parent
from otel_agent_diff.errors import InputError

_CHANNEL_NAMES = ("tools", "turns", "files", "logs")
_MAX_MAGNITUDE = 1e30
_RESTORE_HINT = "restore it from version control, or make it again with `otel-agent-diff card`"
_get_turn_numbers = attrgetter("start_us", "duration_us", "input_tokens", "cached_tokens", "output_tokens", "cost")
_match_first_key = re.compile(rb'\s*(?:<{7}.*\s*)?\{\s*(?:<{7}.*\s*)?"(\w+)"').match  # Past any conflict markers.
# An ATIF trajectory has this key too, with a value such as "ATIF-v1.5" or "1.5".
_search_version_key = re.compile(rb'"schema_version"(?!\s*:\s*"(?:ATIF|\d\.))').search
_encode = msgspec.json.Encoder().encode
_encode_canonical = msgspec.json.Encoder(order="sorted").encode


class _CardHeader(msgspec.Struct):
    schema_version: int


def seal_card(card: RunCard) -> RunCard:
    """Return a copy of `card` with its `channels`, `route` and `seal` set."""
    tools = [(step.parent, step.kind, step.name, step.arguments, step.ok) for step in card.tools]
    files = [(file.path, file.change, file.sha256) for file in card.files]
    turns = [(turn.role, turn.sha256, turn.length) for turn in card.turns]
    logs = [(log.logger, log.level, log.template, log.digest, log.error) for log in card.logs]
    channels = Channels(
        tools=compute_fingerprint(tools),
        files=compute_fingerprint(files) if card.files_recorded else None,
        turns=compute_fingerprint(turns) if turns else None,
        logs=compute_fingerprint(logs) if logs else None,
    )
    card = replace(card, channels=channels, route=_compute_route(card), seal=None)
    card.seal = compute_fingerprint(card)
    return card


def has_valid_seal(card: RunCard) -> bool:
    return card.seal == compute_fingerprint(replace(card, seal=None))


def compute_fingerprint(value: object) -> str:
    """Return the SHA-256 of the canonical JSON of `value`."""
    return sha256(_encode_canonical(value)).hexdigest()


def _compute_route(card: RunCard) -> str:
    """Fingerprint the names and outcomes of the steps. Concurrent steps are sorted, so that reruns share the route."""
    route_by_parent: dict[int | None, str] = {}
    for parent, indexes in reversed(group_steps_by_parent(card).items()):
        steps = [card.tools[index] for index in indexes]
        stages: list[list[str]] = []
        latest_end = None
        for index, step, (start, end) in zip(indexes, steps, compute_order_intervals(steps), strict=True):
            if latest_end is None or latest_end < start:
                stages.append([])
            latest_end = max(latest_end or end, end)
            stages[-1].append(f"{step.kind} {step.name} {step.ok} {route_by_parent.get(index, '')}")
        route_by_parent[parent] = compute_fingerprint([sorted(stage) for stage in stages])
    return route_by_parent.get(None) or compute_fingerprint([])


def encode_card(card: RunCard) -> bytes:
    members = []
    for name, value in msgspec.structs.asdict(card).items():
        if name in _CHANNEL_NAMES and value:
            encoded = b"[\n    " + b",\n    ".join(map(_encode, value)) + b"\n  ]"
        elif value or name in _CHANNEL_NAMES or value == "":
            encoded = _encode(value)
        else:
            continue
        members.append(b'  "%s": %s' % (name.encode(), encoded))
    return b"{\n" + b",\n".join(members) + b"\n}\n"


def is_card_data(data: bytes) -> bool:
    """Return whether `data` starts a card, with its keys in any order. The first key rules out a trace quickly."""
    match = _match_first_key(data)
    return match is not None and match[1].decode() in RunCard.__struct_fields__ and bool(_search_version_key(data))


def decode_card(data: bytes, source: str) -> RunCard:
    """Decode and verify a card. Raise an `InputError` that names `source` if `data` is not a valid, sealed card."""
    try:
        card = msgspec.json.decode(data, type=RunCard, strict=False)  # Some tools save 1 as 1.0.
    except (ValueError, RecursionError) as error:
        raise _build_decode_error(data, source, error) from None
    _check_version(card.schema_version, source)
    if not has_valid_seal(card):
        raise InputError(f"{source} has a broken seal: the card was changed after it was made.", _RESTORE_HINT)
    if violation := _find_invariant_violation(card):
        raise InputError(f"{source} is not a valid run card: {violation}.", _RESTORE_HINT)
    return card


def _check_version(schema_version: int, source: str) -> None:
    if schema_version > CARD_FORMAT_VERSION:
        raise InputError(
            f"{source} is a card of format {schema_version}; this release reads formats up to {CARD_FORMAT_VERSION}.",
            "upgrade otel-agent-diff",
        )


def _find_invariant_violation(card: RunCard) -> str | None:
    """Check what the types cannot. Anyone can seal a card, and a step in a cycle of parents would not be compared."""
    steps, turns, totals = card.tools, card.turns, card.totals
    ancestors: list[int] = []  # The previous step and its ancestors.
    for index, step in enumerate(steps):
        while ancestors and ancestors[-1] != step.parent:
            ancestors.pop()
        if step.parent is not None and not ancestors:
            return f"step {index + 1} does not follow its parent"
        if step.turn is not None and not 0 <= step.turn < len(turns):
            return f"the turn of step {index + 1} does not exist"
        ancestors.append(index)
    if any(turn.parent is not None and not 0 <= turn.parent < len(steps) for turn in turns):
        return "the parent of a turn does not exist"
    numbers = [totals.duration_us, totals.input_tokens, totals.output_tokens, totals.cost]
    numbers += [score.value for score in card.scores]
    numbers += [number for step in steps for number in (step.start_us, step.duration_us)]
    numbers += [number for turn in turns for number in _get_turn_numbers(turn)]
    if max(map(abs, filter(None, numbers)), default=0) > _MAX_MAGNITUDE:
        return f"a time, count or cost is out of range; the limit is {_MAX_MAGNITUDE:g}"
    return None


def _build_decode_error(data: bytes, source: str, error: Exception) -> InputError:
    if re.search(rb"(?m)^<{7} ", data):
        return InputError(
            f"{source} holds a merge conflict.", "keep one side entirely: a card cannot be merged by hand"
        )
    if isinstance(error, msgspec.ValidationError):
        try:
            _check_version(msgspec.json.decode(data, type=_CardHeader, strict=False).schema_version, source)
        except ValueError:
            return InputError(f"{source} is JSON, but not a trace or a run card.", "pass a trace or a card")
    cause = "it is truncated" if "truncated" in str(error) else error
    return InputError(f"{source} is not a valid run card: {cause}.", _RESTORE_HINT)
