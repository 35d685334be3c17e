"""Add evaluations to runs whose traces have already ended, by exporting their cards again."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

import msgspec

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.scores import build_scores
from otel_agent_diff.card.serialization import seal_card
from otel_agent_diff.ingest.trace import DigestedTrace
from otel_agent_diff.observations import Evaluation

MAX_RETAINED_BYTES = 8 * 2**20  # Of encoded cards.

_MAX_PENDING_KEYS = 10_000
_MAX_EVALUATIONS_PER_RUN = 1_000
_encode_card = msgspec.json.Encoder().encode
_decode_card = msgspec.json.Decoder(RunCard).decode


class _ExportedRun(msgspec.Struct, eq=False, gc=False):
    encoded_card: bytes
    keys: tuple[str, ...]  # Its trace ids and response ids.
    evaluations: tuple[Evaluation, ...]


class LateScoreTracker:
    """Retains the latest cards, and the evaluations whose runs have no card yet. `export_card` takes JSON."""

    def __init__(self, export_card: Callable[[bytes], None]) -> None:
        self._export_card = export_card
        self._runs: OrderedDict[_ExportedRun, None] = OrderedDict()
        self._runs_by_key: dict[str, _ExportedRun] = {}
        self._retained_bytes = 0
        self._pending: OrderedDict[str, set[Evaluation]] = OrderedDict()  # By trace id and by response id.
        self._changed_runs: dict[_ExportedRun, None] = {}

    def export_run(self, card: RunCard, traces: list[DigestedTrace]) -> None:
        """Export the unsealed `card` of `traces` with any pending evaluations, and retain it."""
        keys = tuple(key for trace in traces for key in (trace.trace_id, *trace.list_response_ids()))
        evaluations = {evaluation for trace in traces for evaluation in trace.evaluations}
        if self._pending:
            evaluations.update(*(self._pending.pop(key, ()) for key in keys))
            card.scores = build_scores(evaluations)
        run = _ExportedRun(_encode_card(seal_card(card)), keys, tuple(evaluations))
        self._export_card(run.encoded_card)
        self._runs[run] = None
        self._runs_by_key.update(dict.fromkeys(keys, run))
        self._retained_bytes += len(run.encoded_card)
        while self._retained_bytes > MAX_RETAINED_BYTES and len(self._runs) > 1:
            oldest, _ = self._runs.popitem(last=False)
            self._retained_bytes -= len(oldest.encoded_card)
            for key in oldest.keys:
                if self._runs_by_key.get(key) is oldest:
                    del self._runs_by_key[key]

    def add_evaluations(self, evaluations: Iterable[Evaluation]) -> None:
        """Add `evaluations`, which were recorded outside an active run, to the runs that they refer to."""
        for evaluation in evaluations:
            keys = list(filter(None, (evaluation.trace_id, evaluation.response_id)))
            if run := next(filter(None, map(self._runs_by_key.get, keys)), None):
                if len(run.evaluations) < _MAX_EVALUATIONS_PER_RUN and evaluation not in run.evaluations:
                    run.evaluations += (evaluation,)
                    self._changed_runs[run] = None
                continue
            for key in keys:
                if len(pending := self._pending.setdefault(key, set())) < _MAX_EVALUATIONS_PER_RUN:
                    pending.add(evaluation)
            while len(self._pending) > _MAX_PENDING_KEYS:
                self._pending.popitem(last=False)

    def export_changed_runs(self) -> None:
        """Export the card of each run that gained an evaluation, once for all that it gained."""
        while self._changed_runs:
            run, _ = self._changed_runs.popitem()
            card = _decode_card(run.encoded_card)
            card.scores = build_scores(run.evaluations)
            self._export_card(_encode_card(seal_card(card)))
