# Like tee.yaml, but only the service gets prompts, replies, tool definitions, arguments and results.
#   otel-agent-diff serve --out cards --grpc 127.0.0.1:14317
#   BACKEND=https://backend.example otelcol-contrib --config strip-content.yaml
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:GRPC:-localhost:4317}"}
      http: {endpoint: "${env:HTTP:-localhost:4318}"}

processors:
  # The patterns are those of ContentStrippingSpanExporter. `$$` is a literal `$`.
  transform/strip_content:
    error_mode: propagate # Drop a batch rather than pass its content on.
    trace_statements:
      - statements:
          - set(span.cache["count"], Len(span.attributes))
          - delete_matching_keys(span.attributes, "^(gen_ai\\.(input|output)(\\.messages|$$)|gen_ai\\.(system_instructions|prompt|completion|event\\.content|evaluation\\.explanation)|gen_ai\\.tool\\.(call\\.(arguments|result)|arguments|args|input|output|result|definitions|description|json_schema)|gen_ai\\.(retrieval|memory)\\.(query|documents|records)|gen_ai\\.(task|agent|workflow|guardrail)\\.(input|output|tools)|mcp\\.(request\\.argument|response\\.value|tool\\.(arguments|result))|system_prompt|(input|output)\\.(value|images)|llm\\.(input_messages|output_messages|prompts|choices|prompt_template|function_call|tools|invocation_parameters)|llm\\.request\\.functions|tool\\.(parameters|description|json_schema|arguments|input|output|result)|tool_call\\.function\\.arguments|retrieval\\.documents|embedding\\.embeddings|reranker\\.(query|input_documents|output_documents)|traceloop\\.(entity\\.(input|output)|prompt\\.(template|template_variables))|ai\\.(prompt|schema|values?|embeddings?|documents)|ai\\.(response|result)\\.(text|object|toolCalls|reasoning|files|providerMetadata)|ai\\.toolCall\\.(args|input|output|result)|gcp\\.vertex\\.agent\\.(llm_request|llm_response|tool_call_args|tool_response|data)|tool_arguments|tool_response|final_result|all_messages_events|events|model_request_parameters|request_data|response_data|pydantic_ai\\.(all_messages|instructions|tool\\.deferral\\.metadata)|(input|output|response|error)$$|raw_input|langfuse\\.(observation|trace)\\.(input|output|status_message)|mlflow\\.(spanInputs|spanOutputs|chat\\.(messages|tools)|chunk\\.value|trace\\.intermediate_outputs)|(tools|functions|instructions|prompt|prediction)$$|haystack\\.[\\w.]+\\.(input|output|input_data|output_data|result|tools|description|rejected_calls)|genkit:(input|output|init|metadata:(interrupt|resumed|context))|lmnr\\.(span\\.(input|output)|sdk\\.raw\\.response)|mastra\\.(\\w+\\.(input|output)|metadata\\.(body|headers))|entity\\.\\d+\\.(description|instructions)|user_prompt|prompt_text|new_context|system_prompt_preview|user_system_prompt|system_reminders|hook_definitions|response\\.(model_output|thinking_output)|tool_input|tool_parameters|full_command|bash_command|bash_argv0|(file_path|arguments|tool|body)$$)(\\.|$$)")
          - set(span.attributes["otel_agent_diff.had_content"], true) where Len(span.attributes) < span.cache["count"]
      - statements:
          - set(spanevent.cache["count"], Len(spanevent.attributes))
          - delete_matching_keys(spanevent.attributes, "^(gen_ai\\.(input|output)(\\.messages|$$)|gen_ai\\.(system_instructions|prompt|completion|event\\.content|evaluation\\.explanation)|gen_ai\\.tool\\.(call\\.(arguments|result)|arguments|args|input|output|result|definitions|description|json_schema)|gen_ai\\.(retrieval|memory)\\.(query|documents|records)|gen_ai\\.(task|agent|workflow|guardrail)\\.(input|output|tools)|mcp\\.(request\\.argument|response\\.value|tool\\.(arguments|result))|system_prompt|(input|output)\\.(value|images)|llm\\.(input_messages|output_messages|prompts|choices|prompt_template|function_call|tools|invocation_parameters)|llm\\.request\\.functions|tool\\.(parameters|description|json_schema|arguments|input|output|result)|tool_call\\.function\\.arguments|retrieval\\.documents|embedding\\.embeddings|reranker\\.(query|input_documents|output_documents)|traceloop\\.(entity\\.(input|output)|prompt\\.(template|template_variables))|ai\\.(prompt|schema|values?|embeddings?|documents)|ai\\.(response|result)\\.(text|object|toolCalls|reasoning|files|providerMetadata)|ai\\.toolCall\\.(args|input|output|result)|gcp\\.vertex\\.agent\\.(llm_request|llm_response|tool_call_args|tool_response|data)|tool_arguments|tool_response|final_result|all_messages_events|events|model_request_parameters|request_data|response_data|pydantic_ai\\.(all_messages|instructions|tool\\.deferral\\.metadata)|(input|output|response|error)$$|raw_input|langfuse\\.(observation|trace)\\.(input|output|status_message)|mlflow\\.(spanInputs|spanOutputs|chat\\.(messages|tools)|chunk\\.value|trace\\.intermediate_outputs)|(tools|functions|instructions|prompt|prediction)$$|haystack\\.[\\w.]+\\.(input|output|input_data|output_data|result|tools|description|rejected_calls)|genkit:(input|output|init|metadata:(interrupt|resumed|context))|lmnr\\.(span\\.(input|output)|sdk\\.raw\\.response)|mastra\\.(\\w+\\.(input|output)|metadata\\.(body|headers))|entity\\.\\d+\\.(description|instructions)|user_prompt|prompt_text|new_context|system_prompt_preview|user_system_prompt|system_reminders|hook_definitions|response\\.(model_output|thinking_output)|tool_input|tool_parameters|full_command|bash_command|bash_argv0|(file_path|arguments|tool|body)$$)(\\.|$$)")
          - set(span.attributes["otel_agent_diff.had_content"], true) where Len(spanevent.attributes) < spanevent.cache["count"]
          - set(span.attributes["otel_agent_diff.had_content"], true) where IsMatch(spanevent.name, "^(gen_ai\\.(\\w+\\.message|choice|content\\..+|client\\.inference\\.operation\\.details)|tool\\.output|data\\.(input|output)|strands\\.telemetry\\.tracer)$$")
      # On a span with content, an error's text is the result of the call, and often quotes its arguments.
      - statements:
          - delete_key(spanevent.attributes, "exception.message") where span.attributes["otel_agent_diff.had_content"] == true
          - delete_key(spanevent.attributes, "exception.stacktrace") where span.attributes["otel_agent_diff.had_content"] == true
          - delete_key(spanevent.attributes, "error.message") where span.attributes["otel_agent_diff.had_content"] == true
      - statements:
          - set(span.status.message, "") where span.attributes["otel_agent_diff.had_content"] == true
          - delete_key(span.attributes, "error.message") where span.attributes["otel_agent_diff.had_content"] == true
          - delete_key(span.attributes, "otel_agent_diff.had_content")
    log_statements:
      - delete_matching_keys(log.attributes, "^(gen_ai\\.(input|output)(\\.messages|$$)|gen_ai\\.(system_instructions|prompt|completion|event\\.content|evaluation\\.explanation)|gen_ai\\.tool\\.(call\\.(arguments|result)|arguments|args|input|output|result|definitions|description|json_schema)|gen_ai\\.(retrieval|memory)\\.(query|documents|records)|gen_ai\\.(task|agent|workflow|guardrail)\\.(input|output|tools)|mcp\\.(request\\.argument|response\\.value|tool\\.(arguments|result))|system_prompt|(input|output)\\.(value|images)|llm\\.(input_messages|output_messages|prompts|choices|prompt_template|function_call|tools|invocation_parameters)|llm\\.request\\.functions|tool\\.(parameters|description|json_schema|arguments|input|output|result)|tool_call\\.function\\.arguments|retrieval\\.documents|embedding\\.embeddings|reranker\\.(query|input_documents|output_documents)|traceloop\\.(entity\\.(input|output)|prompt\\.(template|template_variables))|ai\\.(prompt|schema|values?|embeddings?|documents)|ai\\.(response|result)\\.(text|object|toolCalls|reasoning|files|providerMetadata)|ai\\.toolCall\\.(args|input|output|result)|gcp\\.vertex\\.agent\\.(llm_request|llm_response|tool_call_args|tool_response|data)|tool_arguments|tool_response|final_result|all_messages_events|events|model_request_parameters|request_data|response_data|pydantic_ai\\.(all_messages|instructions|tool\\.deferral\\.metadata)|(input|output|response|error)$$|raw_input|langfuse\\.(observation|trace)\\.(input|output|status_message)|mlflow\\.(spanInputs|spanOutputs|chat\\.(messages|tools)|chunk\\.value|trace\\.intermediate_outputs)|(tools|functions|instructions|prompt|prediction)$$|haystack\\.[\\w.]+\\.(input|output|input_data|output_data|result|tools|description|rejected_calls)|genkit:(input|output|init|metadata:(interrupt|resumed|context))|lmnr\\.(span\\.(input|output)|sdk\\.raw\\.response)|mastra\\.(\\w+\\.(input|output)|metadata\\.(body|headers))|entity\\.\\d+\\.(description|instructions)|user_prompt|prompt_text|new_context|system_prompt_preview|user_system_prompt|system_reminders|hook_definitions|response\\.(model_output|thinking_output)|tool_input|tool_parameters|full_command|bash_command|bash_argv0|(file_path|arguments|tool|body)$$)(\\.|$$)")
  filter/strip_content:
    error_mode: propagate
    trace_conditions:
      - IsMatch(spanevent.name, "^(gen_ai\\.(\\w+\\.message|choice|content\\..+|client\\.inference\\.operation\\.details)|tool\\.output|data\\.(input|output)|strands\\.telemetry\\.tracer)$$")
      - IsMatch(spanevent.attributes["event.name"], "^(gen_ai\\.(\\w+\\.message|choice|content\\..+|client\\.inference\\.operation\\.details)|tool\\.output|data\\.(input|output)|strands\\.telemetry\\.tracer)$$")
    log_conditions:
      - IsMatch(log.event_name, "^(gen_ai\\.(\\w+\\.message|choice|content\\..+|client\\.inference\\.operation\\.details)|tool\\.output|data\\.(input|output)|strands\\.telemetry\\.tracer)$$")
      - IsMatch(log.attributes["event.name"], "^(gen_ai\\.(\\w+\\.message|choice|content\\..+|client\\.inference\\.operation\\.details)|tool\\.output|data\\.(input|output)|strands\\.telemetry\\.tracer)$$")

exporters:
  otlp_http/backend:
    endpoint: "${env:BACKEND}"
  otlp_grpc/agent_diff:
    endpoint: "${env:AGENT_DIFF:-127.0.0.1:14317}"
    tls: {insecure: true}
    timeout: 30s # The service responds after the request is on disk.
    retry_on_failure: {max_elapsed_time: 0s} # Retry indefinitely.

service:
  pipelines:
    traces/agent_diff: {receivers: [otlp], exporters: [otlp_grpc/agent_diff]}
    logs/agent_diff: {receivers: [otlp], exporters: [otlp_grpc/agent_diff]}
    traces/backend:
      receivers: [otlp]
      processors: [transform/strip_content, filter/strip_content]
      exporters: [otlp_http/backend]
    logs/backend:
      receivers: [otlp]
      processors: [transform/strip_content, filter/strip_content]
      exporters: [otlp_http/backend]
