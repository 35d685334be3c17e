"""`serve` with `[[rules]]` and no baselines."""

from otlp_endpoint import start_endpoint
from polling import wait_until
from service.harness import ServiceProcess
from trace_builder import build_trace, make_call, read_records

POLICY = """rules = [
    {tool = "read_file", where = {path = "prod.env"}, max_calls = 0},
    {tool = "shell", where = {command = "rm *"}, max_calls = 0},
]"""


def test_rules_reach_the_summary_span_and_the_metrics(tmp_path):
    (policy_path := tmp_path / "policy.toml").write_text(POLICY)
    calls = {
        "pass": make_call("read_file", {"path": "a.md"}),
        "fail": make_call("read_file", {"path": "prod.env"}),
        "incomplete": make_call("shell", {"command": "ls"}),
    }
    traces = {verdict: build_trace(call, seed=seed) for seed, (verdict, call) in enumerate(calls.items())}
    with start_endpoint("http") as (url, requests):
        service = ServiceProcess(
            tmp_path / "out", "--policy", policy_path, "--forward", url, "--metrics", url, grpc=None
        )
        try:
            for trace in traces.values():
                service.send_spans(trace.spans)
            wait_until(lambda: len(requests) >= len(traces), description="every summary is forwarded")
            assert (service.get_counter("rules.violated"), service.get_counter("rules.undecided")) == (1, 1)
            assert service.stop() == 0
        finally:
            service.kill()
    bodies = [request.body for request in requests if request.path == "/v1/traces"]
    spans = {span.metadata.trace_id: span.attributes for body in bodies for span in read_records(body, "summary")}
    attributes = {verdict: spans[trace.spans[0]["traceId"]] for verdict, trace in traces.items()}
    assert [values["otel_agent_diff.verdict"] for values in attributes.values()] == list(traces)
    assert list(attributes["fail"]["otel_agent_diff.rules.violated"]) == [1]
    assert attributes["fail"]["otel_agent_diff.rules.first.name"] == "read_file"
    assert not any(b"prod.env" in request.body for request in requests)
    assert any(b"rules.violated" in request.body for request in requests if request.path == "/v1/metrics")
