# Routes each run's summary span, with its verdict, and the service's metrics to the backend.
#   otel-agent-diff serve --out cards --grpc 127.0.0.1:14317 --baseline baselines \
#     --forward http://127.0.0.1:24318 --metrics http://127.0.0.1:24318
#   BACKEND=https://backend.example otelcol --config verdicts.yaml
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:GRPC:-localhost:4317}"}
      http: {endpoint: "${env:HTTP:-localhost:4318}"}
  otlp/results:
    protocols:
      http: {endpoint: "${env:RESULTS:-127.0.0.1:24318}"}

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
    traces: {receivers: [otlp], exporters: [otlp_http/backend, otlp_grpc/agent_diff]}
    logs: {receivers: [otlp], exporters: [otlp_http/backend, otlp_grpc/agent_diff]}
    # These use a separate receiver, so results are not sent back to the service.
    traces/results: {receivers: [otlp/results], exporters: [otlp_http/backend]}
    metrics/results: {receivers: [otlp/results], exporters: [otlp_http/backend]}
