# Sends all traces and logs to the service as well as to your existing backend.
#   otel-agent-diff serve --out cards --grpc 127.0.0.1:14317
#   BACKEND=https://backend.example otelcol --config tee.yaml
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:GRPC:-localhost:4317}"}
      http: {endpoint: "${env:HTTP:-localhost:4318}"}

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
    # Do not add processors that drop individual spans or remove their content.
    traces: {receivers: [otlp], exporters: [otlp_http/backend, otlp_grpc/agent_diff]}
    logs: {receivers: [otlp], exporters: [otlp_http/backend, otlp_grpc/agent_diff]}
