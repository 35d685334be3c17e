"""Define what a dialect reads from a span or a log record.

The types are generic in their content. A dialect produces raw content, as it was recorded, and `ingest.digesting`
replaces it with digests: `Value` is the type of arguments and results, and `Text` the type of messages. None always
means "not recorded".

The serialized field names are keys of state format 1 and must not change. A new field needs a default.
"""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct, field

from otel_agent_diff.telemetry import SpanMetadata
from otel_agent_diff.values.model import TextDigest, ValueDigest
from otel_agent_diff.values.probe_digests import ProbeDigest

StepKind = Literal["tool", "retrieval", "memory", "handoff", "guardrail"]
Ending = Literal["raised", "exited", "refused", "interrupted"]


class ErrorInfo(Struct, omit_defaults=True, gc=False):
    """Describe how a span failed. An interruption is control flow, such as a pause for approval."""

    ending: Ending
    error_type: str | None = field(default=None, name="error")
    is_status_only: bool = field(default=False, name="is_bare_status")  # The span status is the only evidence.
    is_rejection: bool = False  # The error shows that the call was rejected before it ran, as by validation.
    message: str | None = None  # Content: digesting redacts it, or removes it if the content level excludes it.


class ToolRequest[Value = Any](Struct, omit_defaults=True, gc=False):
    """Hold a tool call that a model requested."""

    call_id: str | None
    name: str
    arguments: Value | None = None
    is_inferred: bool = False  # See `Step.inferred`.


class ToolResult[Value = Any](Struct, omit_defaults=True, gc=False):
    """Hold the result of a tool call, as it was reported to a model."""

    call_id: str | None
    name: str | None
    result: Value | None = None


class Usage(Struct, omit_defaults=True, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    cached_tokens: int | None = None  # Included in input_tokens.


class Toolset[Text = str](Struct, gc=False):
    """Hold the tools that a model was offered."""

    definitions: Text  # Independent of the order of the tools.
    read_only: dict[str, bool]  # MCP's `readOnlyHint`, by tool name.


class ModelInput[Value = Any, Text = str](Struct, omit_defaults=True, gc=False):
    """Hold the new part of a model's input: the messages after the last assistant message."""

    system_prompt: Text | None = field(default=None, name="prompt")
    user_message: Text | None = field(default=None, name="user")
    tool_results: Sequence[ToolResult[Value]] = field(default=(), name="answers")
    # The tool requests in that last assistant message.
    previous_requests: Sequence[ToolRequest[Value]] = field(default=(), name="answered")
    is_first_turn: bool = field(default=False, name="opens")  # The history has no assistant message.


class ModelOutput[Value = Any, Text = str](Struct, omit_defaults=True, gc=False):
    text: Text | None = None
    tool_requests: Sequence[ToolRequest[Value]] = field(default=(), name="requests")
    # From tools that the provider executed, or from a complete transcript.
    tool_results: Sequence[ToolResult[Value]] = field(default=(), name="answers")
    finish_reason: str | None = field(default=None, name="finish")
    is_truncated: bool = field(default=False, name="cut")
    is_structured: bool = False  # The text was delivered as a tool call, which explains a `tool_call` finish reason.
    structured_answer: ValueDigest | None = None  # Set by digesting, if the text is a JSON object.


class ModelTurn[Value = Any, Text = str](Struct, omit_defaults=True, gc=False):
    """Hold one model request and its response."""

    metadata: SpanMetadata = field(name="place")
    model: str | None = None
    response_id: str | None = None
    system_prompt: Text | None = field(default=None, name="prompt")
    toolset: Toolset[Text] | None = None
    input: ModelInput[Value, Text] | None = None
    output: ModelOutput[Value, Text] | None = None
    # `tool_call`, `length`, `content_filter`, `error`, or a provider-specific value.
    finish_reason: str | None = field(default=None, name="finish")
    usage: Usage | None = None
    error_info: ErrorInfo | None = field(default=None, name="problem")
    conversation_id: str | None = field(default=None, name="conversation")
    scope: str | None = None  # The instrumentation scope of the span.
    instrumentation: str | None = field(default=None, name="writer")  # A name from `dialects.registry`.
    is_fetched: bool = False  # The span read a stored response, which may also have a span of its own.
    has_content_reference: bool | None = None  # Its messages were uploaded, and it holds their URI.
    is_stream_end: bool = False  # The span records a streamed response, whose request has an earlier span.

    omits_requests: bool = False  # The producer records the requested calls only when they are executed.


class LoggedTurn[Value = Any, Text = str](Struct, gc=False):
    """Hold what a log record adds to the turn whose span was current. Without such a span it is a separate turn."""

    turn: ModelTurn[Value, Text]
    is_single_message: bool = field(default=False, name="is_one_message")  # Legacy conventions log each message.


class ToolExecution[Value = Any](Struct, omit_defaults=True, gc=False):
    """Hold the span of a tool call, retrieval, memory operation, handoff or guardrail."""

    metadata: SpanMetadata = field(name="place")
    kind: StepKind
    name: str
    call_id: str | None = None
    arguments: Value | None = None
    result: Value | None = None
    error_info: ErrorInfo | None = field(default=None, name="problem")
    read_only: bool | None = None
    target_agent: str | None = field(default=None, name="target")  # Set for a handoff.
    # The instrumentation records a single argument as a bare value.
    may_lack_argument_name: bool = field(default=False, name="may_lack_name")
    conversation_id: str | None = field(default=None, name="conversation")
    instrumentation: str | None = field(default=None, name="writer")  # A name from `dialects.registry`.
    is_inferred: bool = False  # See `Step.inferred`.
    is_result_only: bool = False  # The span records the result of a call, which may have an earlier span.


class AgentInvocation[Value = Any, Text = str](Struct, gc=False):
    """Hold the span of an agent or a workflow."""

    metadata: SpanMetadata = field(name="place")
    name: str | None
    summary: ModelTurn[Value, Text]  # What the span repeats of its turns. Used if they have no spans.
    is_workflow: bool = False
    has_external_steps: bool = False  # It refers to a sub-agent or a continuation in another file.


class SessionEvent[Value = Any, Text = str](Struct, gc=False):
    """Hold one of the records over which a coding agent spreads a turn or a call. `ingest.sessions` joins them.

    The role `summary` is for the arguments that a tool span repeats, and `phase` for a child span of a tool span.
    """

    role: Literal["prompt", "request", "usage", "reply", "decision", "result", "summary", "phase"]
    session_id: str  # A digest of the conversation's id. Empty if the trace has only one conversation.
    turn: ModelTurn[Value, Text] | None = None
    execution: ToolExecution[Value] | None = None  # Set if `turn` is not.
    spawned_session_id: str = ""  # The session of the sub-agent that the call started.

    @property
    def metadata(self) -> SpanMetadata:
        step = self.turn or self.execution
        assert step is not None
        return step.metadata


class FileChange(Struct, gc=False):
    path: str
    change: Literal["add", "mod", "del"]
    sha256: str | None = None  # None for a deleted or unreadable file.
    size: int | None = None


class FileChanges(Struct, gc=False):
    """Hold the span of `watch_files`."""

    metadata: SpanMetadata = field(name="place")
    root: str | None
    changes: list[FileChange] | None
    is_start_marker: bool = field(default=False, name="only_opens")  # Announces `root` before the steps arrive.


class ProbeReading(Struct, gc=False):
    """Hold the value that a state probe had after the run, or why it has none."""

    metadata: SpanMetadata
    name: str
    value_json: str | None = None  # Removed by digesting.
    digest: ProbeDigest | None = None
    error: str | None = None


class LogObservation[Text = str](Struct, gc=False):
    """Hold an application log record."""

    metadata: SpanMetadata = field(name="place")
    logger: str
    level: str
    template: str | None = None
    message: Text | None = None  # Set only if there is no template.
    error_type: str | None = field(default=None, name="error")


class CaseMarker(Struct, gc=False):
    """Name the test case that a run belongs to."""

    metadata: SpanMetadata = field(name="place")
    name: str | None
    failed: bool


class KeptAttributes(Struct, gc=False):
    """Hold the attributes of one span and its resource that cards keep, as redacted text."""

    rank: tuple[bool, int, int]  # Of several spans with one attribute, the lowest rank supplies the value.
    values: dict[str, str]


class Evaluation(Struct, frozen=True, gc=False):
    """Hold a `gen_ai.evaluation.result` event without its explanation. Copies of one event are equal."""

    trace_id: str  # Empty, like `span_id`, if the event has no trace context.
    span_id: str
    name: str
    value: float | None = None
    label: str | None = None
    response_id: str | None = None


type StepObservation[Value = Any, Text = str] = (
    ModelTurn[Value, Text] | ToolExecution[Value] | AgentInvocation[Value, Text]
)
type Observation[Value = Any, Text = str] = (
    StepObservation[Value, Text]
    | LoggedTurn[Value, Text]
    | SessionEvent[Value, Text]
    | FileChanges
    | ProbeReading
    | LogObservation[Text]
    | CaseMarker
    | KeptAttributes
    | Evaluation
)
STEP_TYPES = (ModelTurn, ToolExecution, AgentInvocation)
ANNOTATION_TYPES = (KeptAttributes, Evaluation)  # Any span may have these. They follow its other observations.

# An empty text is not digested, so it stays falsy.
type DigestedText = TextDigest | Literal[""]
type DigestedObservation = Observation[ValueDigest, DigestedText]
type DigestedStep = StepObservation[ValueDigest, DigestedText]
type DigestedTurn = ModelTurn[ValueDigest, DigestedText]
type DigestedExecution = ToolExecution[ValueDigest]
type DigestedAgent = AgentInvocation[ValueDigest, DigestedText]
