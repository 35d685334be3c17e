# Two replicas, each with one half of the trace ids. Needs the filter processor.
#   otel-agent-diff serve --out cards --state state-0 --grpc 127.0.0.1:14317
#   otel-agent-diff serve --out cards --state state-1 --grpc 127.0.0.1:14327
#   otelcol --config scale-out.yaml
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:GRPC:-localhost:4317}"}
      http: {endpoint: "${env:HTTP:-localhost:4318}"}

processors: # A filter drops the records that match.
  filter/0:
    trace_conditions: ['IsMatch(span.trace_id.string, "[89a-f]$$")']
    log_conditions: ['IsMatch(log.trace_id.string, "[89a-f]$$")']
  filter/1:
    trace_conditions: ['IsMatch(span.trace_id.string, "[0-7]$$")']
    log_conditions: ['IsMatch(log.trace_id.string, "[0-7]$$")']

exporters: # Each names one replica: a name with several addresses would split a trace among them.
  otlp_grpc/0:
    endpoint: "${env:AGENT_DIFF_0:-127.0.0.1:14317}"
    tls: {insecure: true}
    timeout: 30s
    retry_on_failure: {max_elapsed_time: 0s}
  otlp_grpc/1:
    endpoint: "${env:AGENT_DIFF_1:-127.0.0.1:14327}"
    tls: {insecure: true}
    timeout: 30s
    retry_on_failure: {max_elapsed_time: 0s}

service:
  pipelines:
    traces/0: {receivers: [otlp], processors: [filter/0], exporters: [otlp_grpc/0]}
    traces/1: {receivers: [otlp], processors: [filter/1], exporters: [otlp_grpc/1]}
    logs/0: {receivers: [otlp], processors: [filter/0], exporters: [otlp_grpc/0]}
    logs/1: {receivers: [otlp], processors: [filter/1], exporters: [otlp_grpc/1]}
