# Requests that the service has not acknowledged survive a Collector restart. Needs the contrib or k8s distribution.
# Unlike the service's state, this queue holds complete spans, including prompts: restrict access to its directory.
#   otel-agent-diff serve --out cards --grpc 127.0.0.1:14317
#   QUEUE=/var/lib/otelcol/queue otelcol --config durable.yaml
extensions:
  file_storage: {directory: "${env:QUEUE}", create_directory: true, fsync: true}

receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:GRPC:-localhost:4317}"}
      http: {endpoint: "${env:HTTP:-localhost:4318}"}

exporters:
  otlp_grpc/agent_diff:
    endpoint: "${env:AGENT_DIFF:-127.0.0.1:14317}"
    tls: {insecure: true}
    timeout: 30s # The service responds after the request is on disk.
    retry_on_failure: {max_elapsed_time: 0s} # Retry indefinitely.
    sending_queue:
      storage: file_storage
      queue_size: 100000 # Requests.
      block_on_overflow: true # Apply backpressure instead of dropping data.

service:
  extensions: [file_storage]
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_grpc/agent_diff]}
    logs: {receivers: [otlp], exporters: [otlp_grpc/agent_diff]}
