"""Decide which tokens in the probes of two runs are noise: current times, temporary paths and generated ids.

As for steps, an id may differ only if its run generated it, the other run never mentions it, and it is renamed
consistently. A database rarely shows who generated an id, so a random value in a row's own key also counts, unless a
call passed it as an argument or several baselines have it.
"""

from collections import Counter
from collections.abc import Sequence, Set
from functools import lru_cache

from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.probe_tables import ProbeTable
from otel_agent_diff.values.classification import split_words
from otel_agent_diff.values.probe_digests import shorten_digest
from otel_agent_diff.values.tokens import (
    CURRENT_TIME_CLASSES,
    ID_CLASSES,
    NUMERIC_CLASSES,
    RANDOM_CLASS,
    SERIAL_CLASS,
    TEMP_CLASS,
    TIME_CLASS,
    UNLINKABLE_CLASSES,
    collect_tokens,
    get_last_key,
    get_token_class,
    get_token_digest,
    has_multiple_tokens,
    join_tokens,
    split_tokens,
)

# The entity that a number identifies, or "" for a string, and its digest. Two tables may use the same number.
type EntityId = tuple[str, str]

_KEY_WORDS = frozenset({"id", "ids", "uuid", "guid", "pk", "rowid", "key"})
_GENERATED_MASK = "generated"


class StateIds:
    """The ids in the probes of `run`, and those of them that it generated."""

    def __init__(self, tables: Sequence[ProbeTable], run: IndexedRun) -> None:
        self.mentioned = set(map(shorten_digest, run.digests))
        self.fixed_times: set[str] = set()
        self.generated: set[EntityId] = set()  # Until `remove_mentioned`, regardless of the other run.
        self.inferred_digests: set[str] = set()  # The ids that count as generated only because they are random keys.
        self._declared: set[EntityId] = set()
        self._new_digests = set(map(shorten_digest, run.generated_ids))
        arguments = (field for step in run.steps for field in (step.arguments or {}).values())
        self._passed_digests = {shorten_digest(get_token_digest(token)) for token in collect_tokens(arguments)}
        for table in tables:
            for column, cell_counts in _count_cells(table).items():
                self._add_column(table, column, cell_counts)

    def remove_stable(self, stable_digests: Set[str]) -> None:
        """Remove the random keys that are in `stable_digests`: their rows existed before the run."""
        self.generated.difference_update(("", digest) for digest in self.inferred_digests & stable_digests)

    def remove_mentioned(self, other: "StateIds") -> None:
        """Keep the generated ids that `other` never mentions, and the numbers that the policy declares."""
        self.generated = {id_ for id_ in self.generated | self._declared if id_[1] not in other.mentioned}
        # Counters restart in every run, so both runs use the same numbers for different rows.
        self.generated.update(id_ for id_ in self._declared if id_[0])

    def _add_column(self, table: ProbeTable, column: str, cell_counts: Counter[str]) -> None:
        is_minted = table.matches_column(column, table.rules.minted)
        is_own_key = _is_own_key(table, column)
        for cell, count in cell_counts.items():
            for token in split_tokens(cell):
                token_class, digest = get_token_class(token), get_token_digest(token)
                if token_class not in NUMERIC_CLASSES or token_class == SERIAL_CLASS:
                    self.mentioned.add(digest)
                if token_class == TIME_CLASS:
                    self.fixed_times.add(digest)
                is_random = token_class == RANDOM_CLASS
                if is_minted and token_class not in UNLINKABLE_CLASSES and (is_random or not has_multiple_tokens(cell)):
                    self._declared.add(get_entity_id(table, column, token))
                elif token_class == TEMP_CLASS or (digest in self._new_digests and token_class in ID_CLASSES):
                    self.generated.add(get_entity_id(table, column, token))
                elif is_random and is_own_key and count == 1 and digest not in self._passed_digests:
                    self.generated.add(get_entity_id(table, column, token))
                    self.inferred_digests.add(digest)


class StateNoise:
    """Compares cells, and accumulates the one-to-one renaming of the ids of two runs."""

    def __init__(self, baseline: StateIds, candidate: StateIds) -> None:
        baseline.remove_mentioned(candidate)
        candidate.remove_mentioned(baseline)
        self._ids = baseline, candidate
        self._renamed: dict[EntityId, EntityId] = {}
        self._original: dict[EntityId, EntityId] = {}  # The inverse of `_renamed`.

    @property
    def unpaired_count(self) -> int:
        """Return how many more generated ids could be renamed."""
        return min(len(ids.generated) for ids in self._ids) - len(self._renamed)

    def normalize_cell(self, table: ProbeTable, column: str, cell: str, *, is_candidate: bool) -> str:
        """Return a form of `cell` that is equal in both runs if only noise differs."""
        ids, other_ids = self._ids[is_candidate], self._ids[not is_candidate]
        parts = []
        for token in split_tokens(cell):
            token_class, digest = get_token_class(token), get_token_digest(token)
            if token_class in CURRENT_TIME_CLASSES:
                # A fixed date is the current date in a run that was recorded on that day.
                parts.append(digest if digest in other_ids.fixed_times else token_class)
            elif ids.generated and (entity_id := get_entity_id(table, column, token)) in ids.generated:
                name = self._original.get(entity_id) if is_candidate else entity_id in self._renamed and entity_id
                parts.append(f"{_GENERATED_MASK}{name[1] if name else ''}")
            else:
                parts.append(digest if token_class == TIME_CLASS else token)
        return join_tokens(parts)

    def compare_cells(self, table: ProbeTable, column: str, baseline: str, candidate: str) -> bool:
        """Return whether two cells are equal apart from noise. This may rename ids."""
        if baseline == candidate and not (self._ids[0].generated or self._ids[1].generated):
            return True
        baseline_tokens, candidate_tokens = split_tokens(baseline), split_tokens(candidate)
        return len(baseline_tokens) == len(candidate_tokens) and all(
            self._compare_tokens(table, column, *tokens)
            for tokens in zip(baseline_tokens, candidate_tokens, strict=True)
        )

    def _compare_tokens(self, table: ProbeTable, column: str, baseline: str, candidate: str) -> bool:
        baseline_id, candidate_id = get_entity_id(table, column, baseline), get_entity_id(table, column, candidate)
        if baseline_id in self._ids[0].generated and candidate_id in self._ids[1].generated:
            if baseline_id not in self._renamed and candidate_id not in self._original:
                self._renamed[baseline_id], self._original[candidate_id] = candidate_id, baseline_id
            return self._renamed.get(baseline_id) == candidate_id
        classes = {get_token_class(baseline), get_token_class(candidate)}
        if classes.isdisjoint(CURRENT_TIME_CLASSES):
            return baseline == candidate
        return len(classes) == 1 or (TIME_CLASS in classes and baseline_id[1] == candidate_id[1])


def get_entity_id(table: ProbeTable, column: str, token: str) -> EntityId:
    is_number = get_token_class(token) in NUMERIC_CLASSES
    entity = _get_entity(table.path or table.probe_name, column, get_token_class(token) == SERIAL_CLASS)
    return entity if is_number else "", get_token_digest(token)


@lru_cache(maxsize=4096)
def _get_entity(table_name: str, column: str, is_id_column: bool) -> str:
    """Return `invoice` for the column `invoice_id`, and for `id` in the table `invoices`."""
    if not is_id_column:
        return f"{table_name}.{column}"
    words = [word for word in split_words(get_last_key(column)) if word not in _KEY_WORDS]
    return _get_stem(words or split_words(get_last_key(table_name))) or table_name


def _get_stem(words: list[str]) -> str:
    """Join `words` in a form that is the same for the singular and the plural."""
    return "_".join(words).removesuffix("s").removesuffix("e").removesuffix("i").removesuffix("y").removesuffix("s")


def _is_own_key(table: ProbeTable, column: str) -> bool:
    """Return whether `column` identifies its row, and not a row of another table."""
    if len(table.columns) == 1:  # A list of keys is a selection of rows, and the keys are all that it shows.
        return False
    words = split_words(column)
    if column == "[0]" or (len(words) == 1 and words[0] in _KEY_WORDS):
        return True
    table_stem = _get_stem(split_words(get_last_key(table.path or table.probe_name)))
    return bool(words) and words[-1] in _KEY_WORDS and _get_stem(words[:-1]) == table_stem


def _count_cells(table: ProbeTable) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = {column: Counter() for column in table.columns}
    for row in table.rows:
        for column, cell in row.items():
            counts[column][cell] += 1
    return counts
