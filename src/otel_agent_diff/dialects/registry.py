"""Declare the dialects and their instrumentations, and select the dialect of a span. No state is kept.

The dialects whose marker attributes a span has are tried in the order of `DIALECTS`, and the first result other than
None is used. One trace may therefore mix dialects.
"""

# On Python 3.15, a dialect's module is imported when the first span with one of its marker attributes is read.
__lazy_modules__ = ["otel_agent_diff.dialects"]

from functools import cache, lru_cache, partial
from importlib import import_module
from types import ModuleType

from otel_agent_diff import telemetry
from otel_agent_diff.dialects import (
    agent_run_diff,
    genai,
    google_adk,
    langfuse,
    logfire,
    mcp,
    openinference,
    openllmetry,
    probes,
    strands,
    tool_call_diff,
    vercel_ai,
    worktree,
)
from otel_agent_diff.dialects.declarations import (
    CAPTURE_VARIABLE,
    LATEST_CONVENTIONS,
    OPT_IN_VARIABLE,
    Dialect,
    Instrumentation,
    LogDialect,
    ResultDialect,
    SpanReader,
)
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import AgentInvocation, ModelTurn, Observation, ToolExecution
from otel_agent_diff.telemetry import LogRecord, Span


@cache
def import_dialect(module_name: str) -> ModuleType:
    """Import the dialect `module_name`. Unlike a lazy import, this also defers on Python 3.13."""
    return import_module(f"otel_agent_diff.dialects.{module_name}")


def _get_event_name(record: LogRecord) -> str:
    return coerce_string(record.attributes.get("event.name")) or record.event_name


def _is_claude_code_log(record: LogRecord) -> bool:
    has_event_body = type(record.body) is str and record.body.startswith("claude_code.")
    return record.scope.startswith(_CLAUDE_CODE.scope_prefixes) or (has_event_body and bool(_get_event_name(record)))


_DEFAULT_CAPTURE_ADVICE = "content is recorded by default: remove any processor that masks it"
_OPENINFERENCE = Instrumentation(
    key="openinference",
    display_name="OpenInference",
    scope_prefixes=("openinference.", "@arizeai/openinference"),
    capture_environment={
        f"OPENINFERENCE_HIDE_{suffix}": "false"
        for suffix in (
            *("INPUTS", "OUTPUTS", "INPUT_MESSAGES", "OUTPUT_MESSAGES"),
            *("INPUT_TEXT", "OUTPUT_TEXT", "LLM_TOOLS", "RETRIEVAL_DOCUMENTS"),
        )
    },
    capture_advice="set OPENINFERENCE_HIDE_INPUTS=false and OPENINFERENCE_HIDE_OUTPUTS=false, "
    "and hide nothing in its TraceConfig",
)

_CLAUDE_CODE_DETAILED_TRACING = "set ENABLE_BETA_TRACING_DETAILED=1, and BETA_TRACING_ENDPOINT to an OTLP/HTTP URL"
_CLAUDE_CODE = Instrumentation(
    key="claude-code",
    display_name="Claude Code",
    scope_prefixes=("com.anthropic.claude_code",),
    capture_environment={
        f"OTEL_LOG_{suffix}": "1" for suffix in ("TOOL_DETAILS", "TOOL_CONTENT", "USER_PROMPTS", "ASSISTANT_RESPONSES")
    },
    advice_by_content={
        "arguments": "include its log records, which need OTEL_LOGS_EXPORTER=otlp and OTEL_LOG_TOOL_DETAILS=1",
        "results": "set OTEL_LOG_TOOL_CONTENT=1 and CLAUDE_CODE_ENHANCED_TELEMETRY_BETA=1, and include the spans",
        "input": "set OTEL_LOG_USER_PROMPTS=1",
        "reply": "set OTEL_LOG_ASSISTANT_RESPONSES=1 and OTEL_LOGS_EXPORTER=otlp, and include the log records",
    },
    truncation_advice=f"include the log records; for long or nested values, {_CLAUDE_CODE_DETAILED_TRACING}",
)
_CODEX = Instrumentation(
    key="codex",
    display_name="Codex CLI",
    advice_by_content={
        "input": "set log_user_prompt = true in the [otel] table of config.toml",
        "reply": "use a version and [otel] settings that log codex.agent_response events",
    },
    truncation_advice="check what redacts or truncates its log records",
)

DIALECTS = (
    Dialect(
        get_reader=lambda: import_dialect("claude_code").read_span,
        marker_attributes=("span.type", "tool_use_id", "cache_read_tokens", "interaction.sequence"),
        default_instrumentation=_CLAUDE_CODE,
    ),
    Dialect(
        get_reader=lambda: partial(langfuse.read_exported_span, read_source_dialect=dispatch_span),
        marker_attributes=(telemetry.LANGFUSE_EXPORT_ATTRIBUTE,),
    ),
    Dialect(
        get_reader=lambda: partial(openinference.read_phoenix_span, read_source_dialect=dispatch_span),
        marker_attributes=(telemetry.PHOENIX_SPAN_KIND_ATTRIBUTE,),
    ),
    Dialect(get_reader=lambda: tool_call_diff.read_span, marker_attributes=(telemetry.TOOL_CALL_DIFF_ATTRIBUTE,)),
    Dialect(get_reader=lambda: agent_run_diff.read_span, marker_attributes=(telemetry.AGENT_RUN_DIFF_ATTRIBUTE,)),
    Dialect(
        get_reader=lambda: import_dialect("atif").read_span,
        marker_attributes=(telemetry.ATIF_ATTRIBUTE,),
        default_instrumentation=Instrumentation(
            key="atif",
            display_name="ATIF",
            capture_advice="write each action to `tool_calls`, with its `arguments` and its result in `observation`",
        ),
    ),
    Dialect(
        get_reader=lambda: logfire.read_span,
        marker_attributes=("logfire.span_type", "tool_arguments", "agent_name", "model_request_parameters"),
        instrumentations=(
            Instrumentation(
                key="pydantic-ai",
                display_name="Pydantic AI",
                scope_prefixes=("pydantic-ai",),
                capture_advice="pass include_content=True to InstrumentationSettings",
            ),
        ),
    ),
    Dialect(
        get_reader=lambda: import_dialect("logfire_clients").read_span,
        marker_attributes=("logfire.msg_template", "request_data", "events"),
    ),
    Dialect(
        get_reader=lambda: vercel_ai.read_span,
        marker_attributes=("ai.operationId",),
        default_instrumentation=Instrumentation(
            key="vercel-ai",
            display_name="the Vercel AI SDK",
            scope_names=("ai", "gen_ai"),
            capture_advice="set recordInputs: true and recordOutputs: true in the call's telemetry options",
        ),
    ),
    Dialect(
        get_reader=lambda: google_adk.read_span,
        marker_attributes=("gcp.vertex.agent.llm_request", "gcp.vertex.agent.tool_call_args"),
        default_instrumentation=Instrumentation(
            key="google-adk",
            display_name="Google ADK",
            scope_prefixes=("gcp.vertex.agent",),
            capture_environment={CAPTURE_VARIABLE: "SPAN_ONLY", "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS": "true"},
        ),
    ),
    Dialect(
        get_reader=lambda: strands.read_span,
        marker_attributes=("gen_ai.event.start_time", "gen_ai.event.end_time", "gen_ai.tool.status"),
        default_instrumentation=Instrumentation(
            key="strands",
            display_name="Strands Agents",
            scope_prefixes=("strands.", "strands-agents"),
            # Any value without `gen_ai_unredacted_attributes=`, which enables redaction, is sufficient.
            capture_environment={OPT_IN_VARIABLE: LATEST_CONVENTIONS},
            capture_advice=f"remove gen_ai_unredacted_attributes=… from {OPT_IN_VARIABLE}",
        ),
    ),
    Dialect(
        get_reader=lambda: openinference.read_span,
        marker_attributes=("openinference.span.kind", "llm.output_messages.0.message.role"),
        default_instrumentation=_OPENINFERENCE,
    ),
    Dialect(
        get_reader=lambda: openllmetry.read_span,
        marker_attributes=("traceloop.span.kind", "traceloop.workflow.name", "llm.request.type"),
        default_instrumentation=Instrumentation(
            key="openllmetry",
            display_name="OpenLLMetry",
            scope_prefixes=("traceloop.", "@traceloop/", "opentelemetry.instrumentation.openai.v1"),
            capture_environment={"TRACELOOP_TRACE_CONTENT": "true"},
        ),
    ),
    Dialect(
        get_reader=lambda: langfuse.read_span,
        marker_attributes=("langfuse.observation.type",),
        default_instrumentation=Instrumentation(
            key="langfuse",
            display_name="the Langfuse SDK",
            scope_prefixes=("langfuse-sdk",),
            capture_environment={"LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED": "true"},
            capture_advice="set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true, "
            "and leave capture_input and capture_output on",
        ),
    ),
    Dialect(
        get_reader=lambda: import_dialect("monocle").read_span,
        marker_attributes=("monocle_apptrace.version",),
        default_instrumentation=Instrumentation(
            key="monocle",
            display_name="Monocle",
            capture_advice=_DEFAULT_CAPTURE_ADVICE,
        ),
    ),
    Dialect(
        get_reader=lambda: import_dialect("mastra").read_span,
        marker_attributes=("mastra.span.type",),
        default_instrumentation=Instrumentation(
            key="mastra",
            display_name="Mastra",
            capture_advice="leave hideInput and hideOutput off in tracingOptions, and raise the serializationOptions",
        ),
    ),
    Dialect(
        get_reader=lambda: import_dialect("laminar").read_span,
        marker_attributes=("lmnr.span.type",),
        default_instrumentation=Instrumentation(
            key="laminar",
            display_name="Laminar",
            scope_prefixes=("lmnr.",),
            capture_environment={"LMNR_TRACE_CONTENT": "true"},
            capture_advice="set LMNR_TRACE_CONTENT=true, and leave ignore_input and ignore_output off",
        ),
    ),
    Dialect(
        get_reader=lambda: import_dialect("any_agent").read_span,
        marker_attributes=("gen_ai.tool.args", "gen_ai.output"),
        default_instrumentation=Instrumentation(
            key="any-agent",
            display_name="any-agent",
            scope_names=("any_agent",),
            capture_advice=_DEFAULT_CAPTURE_ADVICE,
        ),
    ),
    Dialect(
        get_reader=lambda: import_dialect("genkit").read_span,
        marker_attributes=("genkit:metadata:subtype",),
        default_instrumentation=Instrumentation(
            key="genkit",
            display_name="Genkit",
            capture_advice=_DEFAULT_CAPTURE_ADVICE,
        ),
    ),
    Dialect(
        get_reader=lambda: import_dialect("haystack").read_span,
        marker_attributes=(
            *("haystack.tool.name", "haystack.agent.max_steps", "haystack.component.type"),
            *("haystack.agent.step.llm.input", "haystack.agent.step.llm.output"),
        ),
        default_instrumentation=Instrumentation(
            key="haystack",
            display_name="Haystack",
            capture_environment={"HAYSTACK_CONTENT_TRACING_ENABLED": "true"},
        ),
    ),
    Dialect(get_reader=lambda: mcp.read_span, marker_attributes=("mcp.method.name",)),
    Dialect(
        get_reader=lambda: genai.read_span,
        marker_attributes=genai.MARKER_ATTRIBUTES,
        instrumentations=(
            Instrumentation(
                key="otel-genai",
                display_name="OpenTelemetry's GenAI instrumentation",
                scope_prefixes=("opentelemetry.util.genai", "opentelemetry.instrumentation.genai"),
                capture_environment={CAPTURE_VARIABLE: "SPAN_ONLY"},
            ),
            Instrumentation(
                key="otel-genai-v2",
                display_name="OpenTelemetry's older GenAI instrumentation",
                scope_prefixes=(
                    "opentelemetry.instrumentation.openai_v2",
                    "opentelemetry.instrumentation.google_genai",
                ),
                capture_environment={CAPTURE_VARIABLE: "SPAN_ONLY", OPT_IN_VARIABLE: LATEST_CONVENTIONS},
            ),
            Instrumentation(
                key="ms-agent-framework",
                display_name="Microsoft Agent Framework",
                scope_prefixes=("agent_framework",),
                capture_environment={"ENABLE_SENSITIVE_DATA": "true"},
            ),
        ),
    ),
    # After the others, because MLflow's server adds its attributes to their spans.
    Dialect(
        get_reader=lambda: import_dialect("mlflow").read_span,
        marker_attributes=("mlflow.spanType",),
        default_instrumentation=Instrumentation(
            key="mlflow",
            display_name="MLflow",
            capture_advice="remove the span_processors that mask content from mlflow.tracing.configure",
        ),
    ),
    Dialect(
        get_reader=lambda: worktree.read_span,
        marker_attributes=(worktree.FILES_ROOT_ATTRIBUTE, worktree.FILES_CHANGES_ATTRIBUTE),
    ),
    Dialect(get_reader=lambda: probes.read_span, marker_attributes=(probes.PROBE_NAME_ATTRIBUTE,)),
)
LOG_DIALECTS = (
    LogDialect("codex", lambda record: _get_event_name(record).startswith("codex."), has_sessions=True),
    LogDialect("claude_code", _is_claude_code_log, has_sessions=True),
    LogDialect("agentcore", lambda record: record.scope == "strands.telemetry.tracer" and type(record.body) is dict),
)
RESULT_DIALECTS = (ResultDialect("agentscope", ('"ToolResponse(content=[', "ToolResponse(content=[")),)

INSTRUMENTATIONS = {
    instrumentation.key: instrumentation
    for dialect in DIALECTS
    for instrumentation in (dialect.default_instrumentation, *dialect.instrumentations)
    if instrumentation
} | {_CODEX.key: _CODEX}
_MARKER_ATTRIBUTES = frozenset(key for dialect in DIALECTS for key in dialect.marker_attributes)


def find_log_dialect(record: LogRecord) -> LogDialect | None:
    """Return the dialect of the producer that emitted `record`, if it has one of its own."""
    for dialect in LOG_DIALECTS:
        if dialect.matches_record(record):
            return dialect
    return None


def _find_instrumentation(scope: str) -> Instrumentation | None:
    """Return the instrumentation that uses the instrumentation scope name `scope`, if it is known."""
    for instrumentation in INSTRUMENTATIONS.values():
        if scope in instrumentation.scope_names or scope.startswith(instrumentation.scope_prefixes):
            return instrumentation
    return None


def dispatch_span(span: Span) -> list[Observation]:
    """Read `span` with the first dialect that accepts it, and label the observations with its instrumentation."""
    if markers := _MARKER_ATTRIBUTES.intersection(span.attributes):
        for read_span, instrumentation in _select_readers(markers, span.scope):
            if (observations := read_span(span)) is not None:
                for observation in observations:
                    if type(observation) is ModelTurn:
                        observation.scope = span.scope
                        observation.instrumentation = observation.instrumentation or instrumentation
                    elif type(observation) is ToolExecution:
                        observation.instrumentation = observation.instrumentation or instrumentation
                    elif type(observation) is AgentInvocation:
                        observation.summary.instrumentation = observation.summary.instrumentation or instrumentation
                return observations
    return []


@lru_cache(maxsize=256)
def _select_readers(markers: frozenset[str], scope: str) -> list[tuple[SpanReader, str | None]]:
    """Return the reader and instrumentation key of each dialect that has one of `markers`."""
    readers = []
    for dialect in DIALECTS:
        if not markers.isdisjoint(dialect.marker_attributes):
            instrumentation = _find_instrumentation(scope) or dialect.default_instrumentation
            readers.append((dialect.get_reader(), instrumentation.key if instrumentation else None))
    return readers
