import json
from urllib.request import ProxyHandler, Request, build_opener

from trace_builder import build_trace, make_call

CONFIG = """
extensions:
  file_storage: {directory: queue, create_directory: true}
receivers:
  otlp: {protocols: {http: {endpoint: "${env:HTTP}"}}}
processors:
  memory_limiter: {check_interval: 1s, limit_mib: 512}
  filter: {trace_conditions: ['span.attributes["gen_ai.operation.name"] == "chat"']}
  batch: {timeout: 10ms}
exporters:
  otlp_grpc: {endpoint: "${env:NEXT_GRPC}", tls: {insecure: true}, sending_queue: {enabled: false}}
  otlp_http: {endpoint: "${env:NEXT_HTTP}", sending_queue: {enabled: false}}
service:
  extensions: [file_storage]
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter, filter, batch], exporters: [otlp_grpc, otlp_http]}
"""


def test_manifest_components_forward_spans(otelcol):
    downstream = otelcol()
    upstream = otelcol(CONFIG, NEXT_GRPC=downstream.grpc, NEXT_HTTP=downstream.http)
    request = Request(
        f"{upstream.http}/v1/traces",
        build_trace(make_call("refund")).encode_otlp(),
        {"Content-Type": "application/json"},
    )
    build_opener(ProxyHandler({})).open(request).close()
    upstream.stop()
    batches = [
        json.loads(line)["resourceSpans"][0]["scopeSpans"][0] for line in downstream.stop().read_text().splitlines()
    ]
    names = [[span["name"] for span in batch["spans"]] for batch in batches]
    assert names == [["invoke_agent agent", "execute_tool refund"]] * 2
