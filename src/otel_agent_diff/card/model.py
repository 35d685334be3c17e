"""Define the run card. These types are the file format: `docs/card.schema.json` is generated from them.

Released cards must stay readable and keep their seals, so a new field needs a default.
"""

from typing import Any, Literal

import msgspec

CARD_FORMAT_VERSION = 2
SHORT_ID_LENGTH = 8  # Of a run id in messages and reports.

ContentLevel = Literal["none", "tools", "all"]


class _Record(msgspec.Struct, omit_defaults=True, gc=False):
    pass


class Result(_Record, gc=False):
    """The result of a call. Only the values in it that the run generated or used have their own digests."""

    digest: str
    masked: str | None = None  # The digest with the `loose` tokens masked.
    loose: dict[str, str] = {}  # By path: run-specific ids, timestamps and temporary paths.
    unordered: str | None = None  # Ignores the order of lists.
    used: dict[str, str] = {}  # By path: values that a later call passed on.
    volatile: list[str] = []  # Names of the fields that `digest` excludes.
    is_partial: bool = False  # Part of the result was truncated or redacted.
    has_hashed_keys: bool = False  # `masked` covers hashed nested keys, which format 1 had in clear. New in format 2.
    issued: dict[str, str] = {}  # By path: the tokens of pagination cursors and commit hashes. New in format 2.
    issued_masked: str | None = None  # As `masked`, with those also masked. New in format 2.


class Content(_Record, gc=False):
    """Arguments and result as data, without credentials. Present from content level `tools`."""

    arguments: Any = msgspec.UNSET
    result: Any = msgspec.UNSET
    error: str | None = None  # The span's error message, unless the result has it. New in format 2.


class Step(_Record, gc=False):
    """A tool call, retrieval, memory operation, handoff or guardrail.

    An absent `arguments` or `result` was not recorded.
    """

    kind: Literal["tool", "retrieval", "memory", "handoff", "guardrail"]
    name: str
    ok: bool | None  # Null if it was interrupted, or if its end was not recorded.
    ending: Literal["raised", "exited", "refused", "interrupted"] | None = None
    error: str | None = None
    agent: str = ""
    parent: int | None = None  # The step that started this step's agent.
    turn: int | None = None
    requested: bool = False  # Its index among the turn's calls is the one in the model's output.
    only_requested: bool = False  # Known only from messages: it has no execution span.
    read_only: bool | None = None
    arguments: dict[str, str] | None = None
    arguments_cut_at: str | None = None
    arguments_unordered: str | None = None
    result: Result | None = None
    new_ids: list[str] = []  # Digests of ids that this step may have generated.
    start_us: int = 0
    duration_us: int | None = None
    content: Content | None = None
    # The remaining fields are new in format 2.
    # By path: tokens that replace that field of `arguments` and its descendants, which keep the tokens of format 1.
    refined_arguments: dict[str, str] = {}
    access: Literal["read", "write"] | None = None  # What the arguments show: an HTTP method, SQL or a shell command.
    rejected: bool = False  # The call failed before it could change anything.
    status_fields: dict[str, str] = {}  # By path: the tokens of result fields that may state an outcome.
    inferred: bool = False  # Format 1 has no such step: a guardrail, an unknown part, or a call known from history.
    unwrapped_result: str | None = None  # The digest of the result without its `{value, parts}` envelope.
    # What format 1 stored as `arguments`, if a placeholder or a truncated text in them was marked or recovered.
    format_1_arguments: dict[str, str] | None = None
    quoted_ids: dict[str, str] = {}  # By path: the argument's tokens, with each generated id in it as its own token.
    id_forms: dict[str, str] = {}  # By digest of a new id that is not clearly random: the digest of its constant part.
    # By path: the tokens of the facts in each text argument that has any. Absent if they were not extracted: in a read.
    facts: dict[str, str] | None = None

    @property
    def end_us(self) -> int:
        return self.start_us + (self.duration_us or 0)


class CardTurn(_Record, gc=False):
    """One model call. `sha256` and `length` are of its text, and absent if that was not recorded."""

    role: str
    sha256: str | None = None
    length: int | None = None
    agent: str = ""
    parent: int | None = None
    wording: str | None = None  # The digest with run-specific tokens masked, then those tokens, if any.
    error: str | None = None
    calls_unseen: bool = False
    model: str | None = None
    prompt: str | None = None
    tools: str | None = None
    input: str | None = None  # The digest of the user message that the turn answers.
    new_ids: list[str] = []  # Digests of the random ids that first appear in that message.
    input_tokens: int | None = None
    cached_tokens: int | None = None  # Included in input_tokens.
    output_tokens: int | None = None
    cost: float | None = None
    start_us: int = 0
    duration_us: int | None = None
    text: str | None = None  # Present at content level `all`.
    answer: dict[str, str] | None = None  # By path: the tokens of an answer that is a JSON object. New in format 2.
    answer_cut_at: str | None = None  # The last field of a truncated `answer`.
    facts: str | None = None  # The tokens of the facts in the text, if it may be the final answer. New in format 2.
    # The remaining fields are present at content level `all`, and new in format 2.
    user_message: str | None = None  # The text of `input`, or of a message that accompanies tool results.
    error_message: str | None = None


class File(_Record, gc=False):
    """A file that the run changed. An absent `sha256` means that it was deleted or is unreadable."""

    path: str
    change: Literal["add", "mod", "del"]
    sha256: str | None = None
    size: int | None = None


class Probe(_Record, gc=False):
    """The state that a probe read after the run. An absent `cells` means that it failed, and `error` says why."""

    name: str
    row_count: int | None = None
    key_id: str | None = None  # Identifies the key of `cells`. A probe that came from a span may have its own.
    cells: str | None = None  # The tokens of each field of each row: JSON, compressed with zlib, in base64.
    content: Any = None  # The value without credentials, from content level `tools`. If large, packed like `cells`.
    error: str | None = None


class CardLog(_Record, gc=False):
    """Log records of one kind. A message that is not a template is content, so it has a digest instead."""

    logger: str
    level: str
    template: str | None = None
    digest: str | None = None
    error: str | None = None
    count: int = 1
    text: str | None = None  # Present at content level `all`.


class Score(_Record, gc=False):
    """The result of an evaluation of the run. New in format 2."""

    name: str
    value: float | None = None
    label: str | None = None
    passed: bool | None = None  # Absent if the evaluation states neither a pass nor a failure.


class Totals(_Record, gc=False):
    """Totals of the run. An absent number is unknown, not zero."""

    duration_us: int
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    is_cost_estimated: bool = False


class Channels(_Record, gc=False):
    """A fingerprint of each channel's identity, or null if the run did not record the channel."""

    tools: str | None
    files: str | None
    turns: str | None
    logs: str | None


class RunCard(msgspec.Struct, omit_defaults=True, kw_only=True):
    """One agent run, reduced to what a diff needs."""

    schema_version: int
    run_id: str  # The id of its first trace.
    span_id: str | None = None  # That trace's root span.
    case: str | None = None
    instrumentation: list[str] = []  # The instrumentations that produced its spans, if known.
    started: str
    content: ContentLevel
    key_id: str | None = None  # Identifies the key of the digests, if they are HMACs.
    outcome: Literal["ok", "interrupted", "failed", "unknown"]
    error: str | None = None
    unfinished: list[str] = []  # Reasons why steps may be missing from the end.
    dropped: int = 0  # Spans and records that were lost, from anywhere in the run.
    orphans: int = 0  # Steps whose agent's span is missing.
    notes: list[str] = []
    resumes: bool = False  # The first turn's input holds earlier turns of a conversation.
    offers_tools: bool = False
    has_content_references: bool = False  # Some messages are stored outside the trace. New in format 2.
    files_recorded: bool = False
    seen_ids: list[str] = []  # Non-random ids in results, if the run generated an id of the same class.
    attributes: dict[str, str] = {}  # The kept span and resource attributes, sorted by name. New in format 2.
    scores: list[Score] = []  # One for each name, sorted by name. New in format 2.
    totals: Totals
    channels: Channels | None = None
    route: str | None = None
    tools: list[Step]
    turns: list[CardTurn]
    files: list[File]
    probes: list[Probe] = []  # New in format 2.
    logs: list[CardLog]
    # Both are present at content level `all`, and new in format 2.
    prompts: dict[str, str] = {}  # By `CardTurn.prompt`: the system prompt.
    toolsets: dict[str, dict[str, Any]] = {}  # By `CardTurn.tools`, then by tool name: the definition.
    seal: str | None = None  # SHA-256 of everything else.


def build_empty_card() -> RunCard:
    """Build the card of a run without steps, which stands for a missing baseline or candidate."""
    return RunCard(
        schema_version=CARD_FORMAT_VERSION,
        run_id="",
        started="",
        content="all",
        outcome="ok",
        offers_tools=True,
        totals=Totals(0),
        tools=[],
        turns=[],
        files=[],
        logs=[],
    )
