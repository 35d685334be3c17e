"""Name the attributes and events in which the supported dialects record content.

`collector-config/strip-content.yaml` repeats these patterns, so they must also be valid in RE2.
"""

# Each also matches the attributes nested below it, as in `llm.input_messages.0.message.content`.
_CONTENT_ATTRIBUTES = (
    # The GenAI conventions, current and legacy, and their extensions in Strands and OpenLLMetry.
    r"gen_ai\.(input|output)(\.messages|$)",
    r"gen_ai\.(system_instructions|prompt|completion|event\.content|evaluation\.explanation)",
    r"gen_ai\.tool\.(call\.(arguments|result)|arguments|args|input|output|result|definitions|description|json_schema)",
    r"gen_ai\.(retrieval|memory)\.(query|documents|records)",
    r"gen_ai\.(task|agent|workflow|guardrail)\.(input|output|tools)",
    r"mcp\.(request\.argument|response\.value|tool\.(arguments|result))",
    r"system_prompt",
    # OpenInference and OpenLLMetry.
    r"(input|output)\.(value|images)",
    r"llm\.(input_messages|output_messages|prompts|choices|prompt_template|function_call|tools|invocation_parameters)",
    r"llm\.request\.functions",
    r"tool\.(parameters|description|json_schema|arguments|input|output|result)",
    r"tool_call\.function\.arguments",
    r"retrieval\.documents|embedding\.embeddings|reranker\.(query|input_documents|output_documents)",
    r"traceloop\.(entity\.(input|output)|prompt\.(template|template_variables))",
    # The Vercel AI SDK.
    r"ai\.(prompt|schema|values?|embeddings?|documents)",
    r"ai\.(response|result)\.(text|object|toolCalls|reasoning|files|providerMetadata)",
    r"ai\.toolCall\.(args|input|output|result)",
    # Google ADK.
    r"gcp\.vertex\.agent\.(llm_request|llm_response|tool_call_args|tool_response|data)",
    # Pydantic AI and Logfire.
    r"tool_arguments|tool_response|final_result|all_messages_events|events|model_request_parameters",
    r"request_data|response_data|pydantic_ai\.(all_messages|instructions|tool\.deferral\.metadata)",
    r"(input|output|response|error)$|raw_input",
    # Langfuse.
    r"langfuse\.(observation|trace)\.(input|output|status_message)",
    # MLflow, which also copies the parameters of a request to attributes of the same name.
    r"mlflow\.(spanInputs|spanOutputs|chat\.(messages|tools)|chunk\.value|trace\.intermediate_outputs)",
    r"(tools|functions|instructions|prompt|prediction)$",
    # Haystack, Genkit, Laminar, Mastra and Monocle.
    r"haystack\.[\w.]+\.(input|output|input_data|output_data|result|tools|description|rejected_calls)",
    r"genkit:(input|output|init|metadata:(interrupt|resumed|context))",
    r"lmnr\.(span\.(input|output)|sdk\.raw\.response)",
    r"mastra\.(\w+\.(input|output)|metadata\.(body|headers))",
    r"entity\.\d+\.(description|instructions)",
    # Claude Code and Codex CLI.
    r"user_prompt|prompt_text|new_context|system_prompt_preview|user_system_prompt|system_reminders|hook_definitions",
    r"response\.(model_output|thinking_output)|tool_input|tool_parameters|full_command|bash_command|bash_argv0",
    r"(file_path|arguments|tool|body)$",
)

CONTENT_ATTRIBUTE_PATTERN = rf"^({'|'.join(_CONTENT_ATTRIBUTES)})(\.|$)"
# Span events and log records whose purpose is to carry messages.
CONTENT_EVENT_PATTERN = (
    r"^(gen_ai\.(\w+\.message|choice|content\..+|client\.inference\.operation\.details)"
    r"|tool\.output"  # Claude Code.
    r"|data\.(input|output)|strands\.telemetry\.tracer)$"  # Monocle and AgentCore.
)
# On a span with content, an error's text is the result of the call, and often quotes its arguments.
ERROR_TEXT_ATTRIBUTES = ("exception.message", "exception.stacktrace", "error.message")
