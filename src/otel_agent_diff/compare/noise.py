"""Decide which differing tokens of two runs are noise.

An id may differ only if its run generated it, the other run never mentions it, and it is renamed consistently.
"""

from collections.abc import Callable, Iterable
from enum import IntEnum, auto
from functools import cached_property, partial

from otel_agent_diff.card.model import Result, Step
from otel_agent_diff.compare.indexed_run import IndexedRun, is_named_after_tool
from otel_agent_diff.values.tokens import (
    CURRENT_TIME_CLASSES,
    ID_CLASSES,
    NUMBER_CLASS,
    NUMERIC_CLASSES,
    RANDOM_CLASS,
    TEMP_CLASS,
    TEMP_CLASSES,
    TIME_CLASS,
    get_token_class,
    get_token_digest,
    has_multiple_tokens,
    split_tokens,
)


class MatchKind(IntEnum):
    """The result of comparing two tokens, in order of increasing severity."""

    SAME = auto()
    CURRENT_TIME = auto()
    TEMPORARY_DIRECTORY = auto()
    GENERATED_ID = auto()
    UNVERIFIED_ID = auto()  # An unrecorded result may have generated it.
    NEEDS_CONTENT = auto()  # A generated id, if a policy rule holds that cannot be checked without content.
    DIFFERENT = auto()


def has_equal_masked_digest(baseline: Result, candidate: Result) -> bool:
    """Return whether two results are equal apart from the values that may be noise."""
    if baseline.issued and candidate.issued:
        return baseline.issued_masked == candidate.issued_masked
    return (baseline.masked or baseline.digest) == (candidate.masked or candidate.digest)


def has_reordered_items(baseline: Result, candidate: Result) -> bool:
    """Return whether two results differ in the order of list items, and otherwise at most in generated ids."""
    is_equal_unordered = baseline.unordered is not None and baseline.unordered == candidate.unordered
    return is_equal_unordered and not has_equal_masked_digest(baseline, candidate)


def find_noise_digests(run: IndexedRun) -> set[str]:
    """Return the digests in `run` that may match a different digest of another run."""
    return run.transient_digests.union(run.generated_ids, run.declared_ids, run.find_unverified_ids())


class RunIds:
    """The digests of the ids of `run`, classified relative to `other_run`."""

    def __init__(self, run: IndexedRun, other_run: IndexedRun) -> None:
        self._run, self._other_run = run, other_run
        self.unverified = run.find_unverified_ids()
        self.generated = run.generated_ids | self.unverified
        self.renamable = (
            self.generated.keys() - other_run.find_mentioned_ids(self.generated) if self.generated else set()
        )
        self.paired_by_use = self.renamable and self.renamable & run.paired_by_use_ids
        self.declared, self.constants = run.declared_ids, run.constant_ids
        self.forms = run.id_forms if self.renamable else {}

    @cached_property
    def transient(self) -> set[str]:
        """Return the digests of the current times and temporary directories that the other run never mentions."""
        digests = self._run.transient_digests
        return digests and digests - self._other_run.digests

    def is_generated(self, token: str, path: str) -> bool:
        """Return whether `token`, in the field at `path`, refers to an id that this run generated."""
        tool = self.generated.get(get_token_digest(token))
        return tool is not None and (get_token_class(token) != NUMBER_CLASS or is_named_after_tool(path, tool))


class NoiseMatcher:
    """Compares tokens, and accumulates the one-to-one renaming of ids that an alignment implies."""

    def __init__(self, baseline: RunIds, candidate: RunIds) -> None:
        self._baseline, self._candidate = baseline, candidate
        self.renamed_ids: dict[str, str] = {}  # From baseline digest to candidate digest.
        self._rename_targets: set[str] = set()
        self.stale_ids: set[str] = set()  # Ids that a run uses although its own step generated another.
        self._content_dependent_ids: set[str] = set()

    def pair_user_ids(self, baseline_ids: list[str], candidate_ids: list[str]) -> None:
        """Pair the ids in the user's messages by position, if both runs have the same number of them."""
        if len(baseline_ids) == len(candidate_ids):
            for baseline_id, candidate_id in zip(baseline_ids, candidate_ids, strict=True):
                self._pair_ids(baseline_id, candidate_id, may_rename=True)

    def pair_generated_ids(
        self, step_pairs: Iterable[tuple[Step, Step]], allows_result: Callable[[Step, Step, list[str]], bool | None]
    ) -> None:
        """Pair the ids that the steps of `step_pairs` generated.

        `allows_result` returns whether the policy accepts every difference between two results, or None if unknown.
        """
        creating_pairs = (pair for pair in step_pairs if pair[0].new_ids and pair[1].new_ids)
        for baseline, candidate in sorted(creating_pairs, key=lambda pair: pair[0].end_us):
            for path, field in (baseline.arguments or {}).items():
                self.compare_fields(field, (candidate.arguments or {}).get(path, ""), path)
            if baseline.result and candidate.result:
                new_ids = set(baseline.new_ids), set(candidate.new_ids)
                is_allowed = partial(allows_result, baseline, candidate)
                self._pair_result_ids(baseline.result, candidate.result, *new_ids, is_allowed)

    def compare_fields(self, baseline: str, candidate: str, path: str) -> MatchKind:
        """Compare two fields token by token and return the most severe result. This may rename ids."""
        if baseline == candidate and not self.stale_ids:
            return MatchKind.SAME
        if not has_multiple_tokens(baseline) and not has_multiple_tokens(candidate):
            return self._compare_tokens(baseline, candidate, path)
        baseline_tokens, candidate_tokens = split_tokens(baseline), split_tokens(candidate)
        if len(baseline_tokens) != len(candidate_tokens):
            return MatchKind.DIFFERENT
        return max(self._compare_tokens(*pair, path) for pair in zip(baseline_tokens, candidate_tokens, strict=True))

    def _compare_tokens(self, baseline: str, candidate: str, path: str) -> MatchKind:
        baseline_digest, candidate_digest = digests = get_token_digest(baseline), get_token_digest(candidate)
        baseline_class, candidate_class = classes = get_token_class(baseline), get_token_class(candidate)
        is_type_changed = (baseline_class in NUMERIC_CLASSES) != (candidate_class in NUMERIC_CLASSES)
        if is_type_changed and TIME_CLASS not in classes and CURRENT_TIME_CLASSES.isdisjoint(classes):
            return MatchKind.DIFFERENT
        if baseline_digest == candidate_digest:
            is_stale = baseline_digest in self.stale_ids and (
                self._baseline.is_generated(baseline, path) or self._candidate.is_generated(candidate, path)
            )
            return MatchKind.DIFFERENT if is_stale else MatchKind.SAME
        if baseline_class == candidate_class and baseline_class in CURRENT_TIME_CLASSES:
            return MatchKind.CURRENT_TIME
        if TEMP_CLASS in classes and TEMP_CLASSES.issuperset(classes):
            is_transient = baseline_digest in self._baseline.transient and candidate_digest in self._candidate.transient
            return MatchKind.TEMPORARY_DIRECTORY if is_transient and self._try_rename(*digests) else MatchKind.DIFFERENT
        if baseline_class == RANDOM_CLASS and candidate_digest in self._candidate.constants:
            return MatchKind.DIFFERENT
        is_id = baseline_class in ID_CLASSES or baseline_digest in self._baseline.declared
        if is_id and self._are_paired_by_use(*digests):
            self._try_rename(*digests)
        if self.renamed_ids.get(baseline_digest) != candidate_digest or not self._baseline.is_generated(baseline, path):
            return MatchKind.DIFFERENT
        if baseline_digest in self._content_dependent_ids:
            return MatchKind.NEEDS_CONTENT
        return MatchKind.UNVERIFIED_ID if self._is_either_unverified(*digests) else MatchKind.GENERATED_ID

    def _is_either_unverified(self, baseline_id: str, candidate_id: str) -> bool:
        return baseline_id in self._baseline.unverified or candidate_id in self._candidate.unverified

    def _are_paired_by_use(self, baseline_id: str, candidate_id: str) -> bool:
        if self._is_either_unverified(baseline_id, candidate_id):  # The other run may have recorded its result.
            return baseline_id in self._baseline.renamable and candidate_id in self._candidate.renamable
        return baseline_id in self._baseline.paired_by_use and candidate_id in self._candidate.paired_by_use

    def _pair_result_ids(
        self,
        baseline: Result,
        candidate: Result,
        baseline_new_ids: set[str],
        candidate_new_ids: set[str],
        is_allowed: Callable[[list[str]], bool | None],
    ) -> None:
        """Pair the new ids of two results. They are renamed only if the remaining fields are equal or allowed."""
        id_pairs, changed_paths = [], []
        is_reordered = has_reordered_items(baseline, candidate)
        has_issued = bool(baseline.issued and candidate.issued)
        candidate_fields = candidate.used | candidate.loose
        for path, field in (baseline.used | baseline.loose).items():
            # The same index of a reordered list holds another item.
            if (is_reordered and "[" in path) or (has_issued and path in baseline.issued):
                continue
            for tokens in zip(split_tokens(field), split_tokens(candidate_fields.get(path, "")), strict=False):
                baseline_id, candidate_id = map(get_token_digest, tokens)
                if baseline_id in baseline_new_ids and candidate_id in candidate_new_ids:
                    id_pairs.append((baseline_id, candidate_id))
                elif path in baseline.loose and self._compare_tokens(*tokens, path) is MatchKind.DIFFERENT:
                    changed_paths.append(path)
        is_equal = not changed_paths and (is_reordered or has_equal_masked_digest(baseline, candidate))
        may_rename = is_equal or is_allowed(changed_paths)
        for path, field in baseline.issued.items() if may_rename is not False else ():
            digests = (
                map(get_token_digest, split_tokens(issued)) for issued in (field, candidate.issued.get(path, ""))
            )
            id_pairs += zip(*digests, strict=False)
        for baseline_id, candidate_id in id_pairs:
            if may_rename is None and baseline_id not in self._baseline.declared:
                self._content_dependent_ids.add(baseline_id)
            self._pair_ids(baseline_id, candidate_id, may_rename is not False or baseline_id in self._baseline.declared)

    def _pair_ids(self, baseline_id: str, candidate_id: str, may_rename: bool) -> None:
        if baseline_id == candidate_id:
            return
        if baseline_id not in self._baseline.renamable or candidate_id not in self._candidate.renamable:
            self.stale_ids.update((baseline_id, candidate_id))
        elif may_rename and self._have_same_form(baseline_id, candidate_id):
            self._try_rename(baseline_id, candidate_id)

    def _have_same_form(self, baseline_id: str, candidate_id: str) -> bool:
        """Return False for ids such as `OPS-12` and `SEC-14`, unless either is random or the policy declares them."""
        forms = self._baseline.forms.get(baseline_id), self._candidate.forms.get(candidate_id)
        return None in forms or forms[0] == forms[1] or baseline_id in self._baseline.declared

    def _try_rename(self, baseline_id: str, candidate_id: str) -> bool:
        """Record the renaming unless either id already has one. Return whether it is now in effect."""
        if baseline_id not in self.renamed_ids and candidate_id not in self._rename_targets:
            self.renamed_ids[baseline_id] = candidate_id
            self._rename_targets.add(candidate_id)
        return self.renamed_ids.get(baseline_id) == candidate_id
