# UNVALIDATED: the tests' Collector build lacks this exporter. Run `otelcol validate` on it, or use scale-out.yaml.
# Any number of replicas, chosen by trace id. Needs the contrib or k8s distribution; older ones use `loadbalancing`.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:GRPC:-localhost:4317}"}
      http: {endpoint: "${env:HTTP:-localhost:4318}"}

exporters:
  load_balancing:
    routing_key: traceID
    resolver:
      static: # Changing this list splits open runs, and the part with the root span can appear complete.
        hostnames: ["127.0.0.1:14317", "127.0.0.1:14327"]
    protocol:
      otlp: # gRPC. Retried here, so that a trace stays with its replica.
        tls: {insecure: true}
        timeout: 30s
        sending_queue: {enabled: true}
        retry_on_failure: {enabled: true, max_elapsed_time: 0s}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [load_balancing]}
    logs: {receivers: [otlp], exporters: [load_balancing]}
