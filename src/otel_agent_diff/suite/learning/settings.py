"""Represent a policy as a set of settings, so that each can be added or removed on its own."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import msgspec

from otel_agent_diff.policy.model import Policy

# The policy keys that relax a comparison, the most permissive first.
RelaxationKey = Literal[
    "access",
    "optional",
    "varying_counts",
    "prose_fields",
    "minted",
    "varying_fields",
    "unordered_writes",
    "unordered_fields",
    "null_equals_absent",
]


class Setting(NamedTuple):
    """One key of a policy, or one item of a key that holds a list. A top-level flag has no `tool`."""

    key: RelaxationKey | Literal["gate", "answer", "write_order"]
    tool: str = ""
    item: str = ""  # A field pattern, or the value of `gate` or `answer`. For `write_order`, the later tool.


EFFECTS_GATE = Setting("gate", item="effects")
STATE_GATE = Setting("gate", item="state")
ANSWER_FACTS = Setting("answer", item="facts")
UNORDERED_WRITES = Setting("unordered_writes")

type Settings = frozenset[Setting]


def build_policy_from_settings(settings: Iterable[Setting]) -> Policy:
    """Build the policy that differs from the default in exactly `settings`."""
    options: dict[str, Any] = {"write_order": []}
    tools: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, tool, item in sorted(settings):
        match key:
            case "gate" | "answer":
                options[key] = item
            case "write_order":
                options[key].append((tool, item))
            case "varying_counts" | "unordered_writes" | "null_equals_absent":
                options[key] = True
            case "access":
                tools[tool] |= {"access": "read", "last_call_succeeds": True}
            case "optional":
                tools[tool][key] = True
            case _:
                tools[tool].setdefault(key, []).append(item)
    return msgspec.convert(options | {"tools": dict(tools)}, Policy)
