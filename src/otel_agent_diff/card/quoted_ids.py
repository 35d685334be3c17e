"""Record on the steps of a run its cursors, its commit hashes, and the generated ids that later arguments quote."""

from collections.abc import Sequence

import msgspec

from otel_agent_diff.card.generated_ids import find_commit_fields, find_cursors, quote_cursor
from otel_agent_diff.card.provenance import Provenance
from otel_agent_diff.card.steps import StepDraft
from otel_agent_diff.card.turns import TurnDraft
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.identifiers import list_nouns
from otel_agent_diff.values.quotations import Quotation
from otel_agent_diff.values.tokens import (
    ID_CLASS,
    TEXT_CLASS,
    get_token_class,
    get_token_digest,
    join_tokens,
    make_token,
    split_tokens,
)


class _Origin(msgspec.Struct, gc=False):
    """The call that generated an id."""

    start_time: int
    label_digests: set[str]  # The digests of the words that name what it created.


def record_issued_values(drafts: Sequence[StepDraft], provenance: Provenance, hasher: Hasher) -> None:
    """Set `Result.issued` and `Result.issued_masked` on the steps of `drafts`, and add those values to `new_ids`."""
    issued_by_step: dict[int, dict[str, tuple[str, str]]] = {}
    known_hashes: set[str] = set()
    for draft in drafts:
        for path, (template, hashes) in find_commit_fields(draft).items():
            if hashes not in known_hashes:
                known_hashes.add(hashes)
                issued_by_step.setdefault(id(draft), {})[path] = template, hashes
    for draft, path, use, use_path, token in find_cursors(drafts, hasher):
        issued_by_step.setdefault(id(draft), {})[path] = "", token
        use.step.quoted_ids[use_path] = quote_cursor(token, hasher)
    for draft in drafts if issued_by_step else ():
        if issued := issued_by_step.get(id(draft)):
            draft.unpack_result()
        if issued and draft.result and (result := draft.step.result):
            fields = draft.result.fields | {path: template for path, (template, _) in issued.items()}
            result.issued = {path: tokens for path, (_, tokens) in issued.items()}
            result.issued_masked = hasher.hash_fields(
                {path: provenance.mask_run_specific(field)[0] for path, field in fields.items()}
            )
            digests = [get_token_digest(token) for field in result.issued.values() for token in split_tokens(field)]
            draft.step.new_ids = list(dict.fromkeys([*draft.step.new_ids, *digests]))


def record_quoted_ids(drafts: Sequence[StepDraft], hasher: Hasher) -> None:
    """Set `Step.quoted_ids` for each argument whose text contains an id that an earlier call generated."""
    quoting_drafts = [draft for draft in drafts if draft.arguments and draft.arguments.quotations]
    origins = _index_origins(drafts, hasher) if quoting_drafts else {}
    for draft in quoting_drafts if origins else ():
        for path, quotation in ((draft.arguments and draft.arguments.quotations) or {}).items():
            quoted_tokens = _split_generated_ids(quotation, origins, draft.call.start_time, hasher)
            field = draft.step.refined_arguments.get(path) or (draft.step.arguments or {}).get(path)
            if quoted_tokens and field:
                draft.step.quoted_ids.setdefault(path, join_tokens([*quoted_tokens, *split_tokens(field)[1:]]))


def record_answer_ids(turn_drafts: Sequence[TurnDraft], drafts: Sequence[StepDraft], hasher: Hasher) -> None:
    """Split the generated ids out of the fields of each structured answer. Prose keeps its class."""
    origins = _index_origins(drafts, hasher) if any(draft.turn.answer for draft in turn_drafts) else {}
    for draft in turn_drafts if origins else ():
        observation, fields = draft.node.observation, draft.turn.answer or {}
        answer = observation.output.structured_answer if observation.output else None
        for path, quotation in answer.quotations.items() if answer else ():
            field_tokens = split_tokens(fields.get(path, ""))
            quoted_tokens = _split_generated_ids(quotation, origins, observation.metadata.start_time, hasher)
            is_plain_text = field_tokens and get_token_class(field_tokens[0]) == TEXT_CLASS
            if is_plain_text and set(map(get_token_class, quoted_tokens[1:])) == {ID_CLASS}:
                fields[path] = join_tokens([*quoted_tokens, *field_tokens[1:]])


def _index_origins(drafts: Sequence[StepDraft], hasher: Hasher) -> dict[str, _Origin]:
    origins = {}
    for draft in drafts:
        if draft.step.new_ids and draft.result:
            path_by_digest: dict[str, str] = {
                get_token_digest(token): path for path, token, _ in draft.result.dynamic_values
            }
            for digest in draft.step.new_ids:
                labels = {*list_nouns(draft.step.name)[1:], *list_nouns(path_by_digest.get(digest, ""))}
                origins[digest] = _Origin(draft.call.start_time, set(map(hasher.hash_short, labels)))
    return origins


def _split_generated_ids(
    quotation: Quotation, origins: dict[str, _Origin], start_time: int, hasher: Hasher
) -> list[str]:
    """Return a token for the text without its generated ids, then one for each id. Return [] if it has none.

    An id has `ID_CLASS` if the text shows that it is one, and `TEXT_CLASS` if it is a number that only equals one.
    """
    template_parts, id_tokens = [quotation.template_digest], []
    for word in quotation.words:
        origin = origins.get(word.digest)
        if origin and origin.start_time < start_time:
            is_id = word.is_marked_as_id or word.label_digest in origin.label_digests
            if is_id or word.is_distinctive:
                id_tokens.append(make_token(ID_CLASS if is_id else TEXT_CLASS, word.digest))
                template_parts.append("")
                continue
        template_parts.append(word.digest)
    return [make_token(TEXT_CLASS, hasher.hash_short(",".join(template_parts))), *id_tokens] if id_tokens else []
