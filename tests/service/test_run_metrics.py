"""Metrics by route and by tool outcome."""

import json

from annotated_runs import add_attributes, build_evaluation_log, build_run
from msgspec.structs import replace
from polling import wait_until
from service.harness import ServiceProcess, build_log_request
from service.test_pipelines import FILE_EXPORT_CONFIG
from trace_builder import build_trace, make_call

from otel_agent_diff.service.run_metrics import MAX_ROUTES, MAX_TOOLS, OVERFLOW_VALUE, RunMetrics


def read_series(path, name):
    """Return the counts of the metric `name` in the Collector's file `path`, by attribute values in key order."""
    (request,) = map(json.loads, path.read_text().splitlines())
    (metric,) = (item for item in request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"] if item["name"] == name)
    return {
        tuple(pair["value"]["stringValue"] for pair in sorted(point["attributes"], key=str)): int(point["asInt"])
        for point in metric["sum"]["dataPoints"]
    }


def test_collector_receives_each_run_once(otelcol, tmp_path):
    backend = otelcol(FILE_EXPORT_CONFIG + "    metrics: {receivers: [otlp], exporters: [file]}")
    runs = [add_attributes(build_run(), {"tier": "gold"}), build_run(seed=1)]
    runs.append(build_trace(make_call("issue_refund", {}, error="Declined"), seed=2))
    service = ServiceProcess(tmp_path / "out", "--metrics", backend.http, "--keep-attribute", "tier", grpc=None)
    try:
        for run in runs:
            service.send_spans(run.spans)
        service.wait_for_counter("cards.written", 3)
        service.send_request(build_log_request([build_evaluation_log(runs[0].trace_id, label="fail")]), path="/v1/logs")
        service.wait_for_counter("cards.written", 4)
        card, _, failed_card = (service.wait_for_card(run.trace_id) for run in runs)
        assert (card.attributes, card.scores[0].passed) == ({"tier": "gold"}, False)
        assert service.stop() == 0
    finally:
        service.kill()
    wait_until(lambda: backend.output.read_text().endswith("\n"), description="the Collector writes the metrics")
    assert read_series(backend.output, "otel_agent_diff.runs") == {
        (card.route, "issue_refund", "ok"): 2,
        (failed_card.route, "issue_refund (failed)", "ok"): 1,
    }
    assert read_series(backend.output, "otel_agent_diff.tool.calls") == {
        ("issue_refund", "ok"): 2,
        ("issue_refund", "failed"): 1,
    }


def test_cardinality_is_bounded():
    metrics, card = RunMetrics(), build_run().build_stored_card()
    for number in [*range(1000), 0]:
        metrics.record_run(replace(card, route=str(number), tools=[replace(card.tools[0], name=f"tool_{number}")]))
    for counts, limit in ((metrics.run_counts, MAX_ROUTES), (metrics.call_counts, MAX_TOOLS)):
        assert (len(counts), counts.total()) == (limit + 1, 1001)
        ((attributes, count),) = counts.most_common(1)
        assert (attributes[0][1], count) == (OVERFLOW_VALUE, 1000 - limit)
