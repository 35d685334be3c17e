"""Index the steps, tokens and ids of one card for comparison."""

from collections.abc import Set
from functools import cached_property

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.card.ordering import group_steps_by_parent, is_read_only_step
from otel_agent_diff.values.classification import split_words
from otel_agent_diff.values.tokens import (
    CURRENT_TIME_CLASSES,
    ID_CLASSES,
    NUMBER_CLASS,
    TEMP_CLASSES,
    collect_tokens,
    get_last_key,
    get_token_class,
    get_token_digest,
)
from otel_agent_diff.values.tool_names import is_creating_tool

# `issue_number` after `create_issue` holds an id, although the name does not contain "id".
ID_SYNONYMS = frozenset({"number", "numbers", "num", "no", "nr", "ref", "key"})
TRANSIENT_CLASSES = CURRENT_TIME_CLASSES | TEMP_CLASSES


class IndexedRun:
    """A card with the lookup tables that comparison needs.

    The keyword arguments describe the effect of a policy. For a set of step indexes, None means every step.

    - `steps`: `card.tools` with the policy's field rules applied, at the same indexes.
    - `gating_indexes`: the steps whose differences can fail the comparison.
    - `priority_indexes`: those steps and their ancestors, which are aligned first.
    - `included_indexes`: the steps that are aligned at all.
    - `declared_ids`: the digests of the ids that the policy declares `minted`.
    - `constant_ids`: those of them that are not random.
    - `recorded_steps`: the steps before their `refined_arguments` were applied.
    """

    def __init__(
        self,
        card: RunCard,
        *,
        steps: list[Step] | None = None,
        gating_indexes: set[int] | None = None,
        priority_indexes: set[int] | None = None,
        included_indexes: set[int] | None = None,
        declared_ids: Set[str] = frozenset(),
        constant_ids: Set[str] = frozenset(),
        recorded_steps: list[Step] | None = None,
    ) -> None:
        self.card = card
        self.recorded_steps = recorded_steps or card.tools
        self.steps = card.tools if steps is None else steps
        self.permuted_lists: dict[int, set[str]] = {}  # By step index: the lists that a comparison has reordered.
        self._gating_indexes, self.declared_ids = gating_indexes, declared_ids
        self.constant_ids = constant_ids
        self.priority_indexes, self.included_indexes = priority_indexes, included_indexes
        self.user_ids = [digest for turn in card.turns for digest in turn.new_ids]
        # Maps the digest of each id that this run generated to the creating tool, or to "" for the user's message.
        self.generated_ids = dict.fromkeys(self.user_ids, "")
        self.generated_ids.update((digest, step.name) for step in self.steps for digest in step.new_ids)

    def is_gating(self, index: int | None) -> bool:
        """Return whether a difference in the step at `index` can fail the comparison."""
        return index is not None and (self._gating_indexes is None or index in self._gating_indexes)

    @cached_property
    def gating_tools(self) -> set[str]:
        return {step.name for index, step in enumerate(self.steps) if self.is_gating(index)}

    @cached_property
    def has_tool_spans(self) -> bool:
        return any(step.kind == "tool" and not step.only_requested for step in self.steps)

    @cached_property
    def successful_tools(self) -> set[str]:
        return {step.name for step in self.steps if step.ok}

    @cached_property
    def last_call_indexes(self) -> dict[str, int]:
        """Return the index of the last included call of each tool."""
        included = range(len(self.steps)) if self.included_indexes is None else sorted(self.included_indexes)
        return {self.steps[index].name: index for index in included}

    @cached_property
    def children(self) -> dict[int | None, list[int]]:
        """Return the indexes of the included steps, grouped by the index of their parent."""
        children, included = group_steps_by_parent(self.card), self.included_indexes
        if included is None:
            return children
        return {
            parent: remaining
            for parent, indexes in children.items()
            if (remaining := [index for index in indexes if index in included])
        }

    def get_descendants(self, index: int) -> range:
        """Return the indexes of all steps that are nested under the step at `index`."""
        return range(index + 1, self._last_descendants.get(index, index) + 1)

    @cached_property
    def _last_descendants(self) -> dict[int | None, int]:
        last_descendants: dict[int | None, int] = {}
        for parent, children in reversed(self.children.items()):
            last_descendants[parent] = last_descendants.get(children[-1], children[-1])
        return last_descendants

    @cached_property
    def tokens(self) -> set[str]:
        """Return every token in the run's turns, arguments and results."""
        fields = [turn.wording for turn in self.card.turns if turn.wording]
        fields += [field for turn in self.card.turns if turn.answer for field in turn.answer.values()]
        for step in self.steps:
            if step.arguments:
                fields += step.arguments.values()
            if step.result:
                fields += step.result.loose.values()
                fields += step.result.used.values()
        return set(collect_tokens(fields))

    @cached_property
    def digests(self) -> set[str]:
        return set(map(get_token_digest, self.tokens))

    @cached_property
    def transient_digests(self) -> set[str]:
        """Return the digests of the current times and temporary directories."""
        return {get_token_digest(token) for token in self.tokens if get_token_class(token) in TRANSIENT_CLASSES}

    def find_mentioned_ids(self, other_ids: dict[str, str]) -> set[str]:
        """Return the keys of `other_ids`, the other run's generated ids, that occur in this run.

        A number that merely equals an id, such as an amount, does not count.
        """
        mentioned = other_ids.keys() & {*self.generated_ids, *self.card.seen_ids}
        numbers: set[str] = set()
        for token in self.tokens:
            if (digest := get_token_digest(token)) in other_ids:
                (numbers if get_token_class(token) == NUMBER_CLASS else mentioned).add(digest)
        if numbers:
            mentioned.update(
                digest
                for step in self.steps
                for path, field in (step.arguments or {}).items()
                if (digest := get_token_digest(field)) in numbers and is_named_after_tool(path, other_ids[digest])
            )
        return mentioned

    @cached_property
    def id_forms(self) -> dict[str, str]:
        return {digest: form for step in self.steps for digest, form in step.id_forms.items()}

    @cached_property
    def paired_by_use_ids(self) -> set[str]:
        """Return the generated ids that no result introduces, which a comparison pairs at their first use."""
        return {*self.declared_ids} | {
            digest
            for step in self.steps
            for digest in step.new_ids
            if step.arguments and any(digest in field for field in step.arguments.values())
        }

    def find_unverified_ids(self) -> dict[str, str]:
        """Map each id that first appears after a creating call with an unrecorded result to that call's tool."""
        creating_steps = (step for step in self.steps if step.result is None and _may_generate_ids(step))
        if not (creating_step := min(creating_steps, key=lambda step: step.start_us, default=None)):
            return {}
        earlier_digests = set(self.generated_ids)
        unverified_ids: dict[str, str] = {}
        for step in sorted(self.steps, key=lambda step: step.start_us):
            for token in collect_tokens((step.arguments or {}).values()):
                if get_token_class(token) in ID_CLASSES and (digest := get_token_digest(token)) not in earlier_digests:
                    earlier_digests.add(digest)
                    if step.start_us > creating_step.start_us:
                        unverified_ids[digest] = creating_step.name
            if step.result:
                earlier_digests.update(map(get_token_digest, collect_tokens(step.result.used.values())))
        return unverified_ids


def is_named_after_tool(path: str, tool: str) -> bool:
    """Return whether the field at `path` names what `tool` creates, as `ticket_number` does for `create_ticket`."""
    key = get_last_key(path)
    nouns = {word.removesuffix("s") for word in split_words(tool)}
    return bool(key) and all(word in ID_SYNONYMS or word.removesuffix("s") in nouns for word in split_words(key))


def _may_generate_ids(step: Step) -> bool:
    return step.ok is not False and not is_read_only_step(step) and is_creating_tool(step.name)
