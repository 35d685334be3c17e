"""Propose the relaxations that evidence supports, each within the limit that keeps it from accepting a regression."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

from otel_agent_diff.compare.suggestions import is_code_field
from otel_agent_diff.suite.learning.evidence import Evidence, Fact, FactKind
from otel_agent_diff.suite.learning.settings import UNORDERED_WRITES, Setting, Settings
from otel_agent_diff.values.classification import build_word_set, split_words
from otel_agent_diff.values.tokens import EMPTY_CLASS, HASHED_NAME_PREFIX, PROSE_CLASS, TEXT_CLASS, get_last_key
from otel_agent_diff.values.tool_names import may_be_read_tool

_MIN_PROSE_RATIO = 0.75  # Less than 1, because a short sentence is not classified as prose.
_TEXT_FIELD_CLASSES = frozenset({PROSE_CLASS, TEXT_CLASS, EMPTY_CLASS, "null"})
# A field with such a name holds prose even if most of its values are too short or too formatted to be classified so.
_PROSE_WORDS = build_word_set(
    "subject title headline summary description body message note notes comment memo reason explanation"
)
# A field with such a name selects whom or what a write affects, however its value reads.
_TARGET_WORDS = build_word_set(
    "to cc bcc from recipient recipients payee assignee owner user customer account name address street destination"
    " location target channel id amount price quantity count status"
)
# A field with such a name may hold a document in one call and source code in the next, so every value must be prose.
_FILE_WORDS = build_word_set("content contents data str string source")
_SEARCH_WORDS = build_word_set("q query question search keyword keywords term terms limit page")


def propose_relaxations(evidence: Evidence) -> dict[Setting, list[Fact]]:
    """Return each relaxation that `evidence` supports, with the facts that support it."""
    proposer = _Proposer(evidence)
    proposals = defaultdict(list)
    for fact in evidence:
        for setting in proposer.propose(fact):
            # An asterisk in a tool name would be a wildcard, and a hashed field name depends on the digest key.
            if "*" not in setting.tool and HASHED_NAME_PREFIX not in setting.item:
                proposals[setting].append(fact)
    return dict(proposals)


def add_write_order(settings: Settings, evidence: Evidence) -> Settings:
    """Return `settings` with each order of two writes that no run reverses, if they allow writes in any order."""
    if UNORDERED_WRITES not in settings:
        return settings
    read_tools = {setting.tool for setting in settings if setting.key == "access"}
    return settings | {
        Setting("write_order", fact.tool, fact.detail)
        for fact in evidence
        if fact.kind is FactKind.PRECEDES
        and fact._replace(tool=fact.detail, detail=fact.tool) not in evidence
        and read_tools.isdisjoint((fact.tool, fact.detail))
    }


class _Proposer:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        # By tool name and field pattern, the number of runs that have a value of each token class.
        self._class_counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        for fact, run_count in evidence.items():
            if fact.kind is FactKind.VALUE_CLASS:
                self._class_counts[fact.tool][fact.field][fact.detail] = run_count

    def propose(self, fact: Fact) -> Iterator[Setting]:
        """Yield the relaxations that would accept the variation `fact`."""
        kind, tool, field, _ = fact
        match kind:
            case FactKind.COUNT_DIFFERS:
                yield Setting("varying_counts")
                if self._may_be_read(tool):
                    yield Setting("access", tool)
            case FactKind.PRESENCE_DIFFERS if all(self._is_prose(tool, name) for name in self._class_counts[tool]):
                yield Setting("optional", tool)
            case FactKind.ORDER_DIFFERS:
                yield UNORDERED_WRITES
            case FactKind.NULL_OR_ABSENT:
                yield Setting("null_equals_absent")
            case FactKind.LIST_ORDER_DIFFERS if field and not is_code_field(field):
                yield Setting("unordered_fields", tool, field)
            case FactKind.RANDOM_ID_DIFFERS if field:
                yield Setting("minted", tool, field)
            case FactKind.VALUE_DIFFERS | FactKind.SOLE_VALUE_DIFFERS if field:
                is_free = kind is FactKind.VALUE_DIFFERS and self._is_prose(tool, field)
                yield Setting("prose_fields" if is_free else "varying_fields", tool, field)
                if self._may_be_read(tool):
                    yield Setting("access", tool)

    def _may_be_read(self, tool: str) -> bool:
        if Fact(FactKind.DECLARED_WRITE, tool) in self._evidence:
            return False
        return may_be_read_tool(tool, all(_get_last_word(field) in _SEARCH_WORDS for field in self._class_counts[tool]))

    def _is_prose(self, tool: str, field: str) -> bool:
        counts, word = self._class_counts[tool][field], _get_last_word(field)
        if not field or is_code_field(field) or word in _TARGET_WORDS or not counts.keys() <= _TEXT_FIELD_CLASSES:
            return False
        min_ratio = 0 if word in _PROSE_WORDS else 1 if word in _FILE_WORDS else _MIN_PROSE_RATIO
        return counts[PROSE_CLASS] >= max(1, min_ratio * (counts[PROSE_CLASS] + counts[TEXT_CLASS]))


@lru_cache(maxsize=4096)
def _get_last_word(field: str) -> str:
    return "".join(split_words(get_last_key(field))[-1:])
