"""Define the service's counters, and export them as OpenTelemetry metrics."""

from collections import Counter
from collections.abc import Callable
from typing import Literal

from otel_agent_diff.environment import unset_otlp_headers
from otel_agent_diff.service.run_metrics import RunMetrics, SeriesCounts

CounterName = Literal[
    "records.accepted",
    "records.late",
    "records.lost",
    "records.ignored",
    "requests.refused",
    "requests.deferred",
    "cards.written",
    "cards.unfinished",
    "cards.failed",
    "cards.forwarded",
    "cards.rejected",
    "forwards.failed",
    "forwards.lost",
    "state.recoveries",
    "rules.violated",
    "rules.undecided",
]
ServiceCounters = Counter[CounterName]

COUNTER_DESCRIPTIONS: dict[CounterName, str] = {
    "records.accepted": "Spans and log records that were stored",
    "records.late": "Records that arrived after the retention period of their run",
    "records.lost": "Records that were unreadable, above the per-trace limit or in damaged state; counted on cards",
    "records.ignored": "Log records without a trace id or a score, and summary spans of cards",
    "requests.refused": "Requests that were malformed, too large or unauthorized",
    "requests.deferred": "Requests that the client was asked to retry",
    "cards.written": "Cards written, including updates",
    "cards.unfinished": "Written cards that are marked as unfinished",
    "cards.failed": "Failed attempts to build or write a card",
    "cards.forwarded": "Cards that the forwarding endpoint accepted",
    "cards.rejected": "Cards that the forwarding endpoint rejected permanently; they are not retried",
    "forwards.failed": "Failed attempts to forward a card; each is retried",
    "forwards.lost": "Queued cards that were in damaged state and could not be built again",
    "state.recoveries": "Times that the state was rebuilt, because it was damaged, removed or replaced",
    "rules.violated": "Written cards that violate a rule of the policy",
    "rules.undecided": "Written cards that violate no rule, but lack the data to decide one",
}


def start_metrics_export(counters: ServiceCounters, run_metrics: RunMetrics, endpoint: str) -> Callable[[], None]:
    """Export the metrics to the OTLP/HTTP `endpoint` every OTEL_METRIC_EXPORT_INTERVAL, and return a stop function."""
    # Imported here because metrics are optional, and the exporter is slow to import.
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.metrics import CallbackT, Observation
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import Resource

    def build_callback(name: CounterName) -> CallbackT:
        return lambda _: [Observation(counters[name])]

    def build_series_callback(counts: SeriesCounts) -> CallbackT:
        # `dict` copies atomically, while the state thread adds series.
        return lambda _: [Observation(count, dict(attributes)) for attributes, count in dict(counts).items()]

    # Those headers may hold the credentials of a different endpoint.
    unset_otlp_headers("metrics")
    exporter = OTLPMetricExporter(endpoint.removesuffix("/v1/metrics").rstrip("/") + "/v1/metrics", timeout=3)
    resource = Resource.create({"service.name": "otel-agent-diff"})
    provider = MeterProvider([PeriodicExportingMetricReader(exporter)], resource, shutdown_on_exit=False)
    meter = provider.get_meter("otel_agent_diff")
    for name, description in COUNTER_DESCRIPTIONS.items():
        meter.create_observable_counter(f"otel_agent_diff.{name}", [build_callback(name)], description=description)
    for series_name, counts, description in (
        ("runs", run_metrics.run_counts, "Runs, by route and outcome"),
        ("tool.calls", run_metrics.call_counts, "Steps of those runs, by name and outcome"),
    ):
        callbacks = [build_series_callback(counts)]
        meter.create_observable_counter(f"otel_agent_diff.{series_name}", callbacks, description=description)
    return provider.shutdown
