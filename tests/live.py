"""Create spans with the real OpenTelemetry SDK, and collect the cards that the processor exports."""

import json
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from trace_builder import read_records

from otel_agent_diff import RunCardProcessor
from otel_agent_diff.telemetry import Span


class InstrumentedApp:
    """An application with a `RunCardProcessor`. Without an `exporter`, cards go to `exported_cards`."""

    def __init__(self, exporter=None, **options):
        self.exported_cards = []
        self.processor = RunCardProcessor(exporter or self, **options)
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self.processor)
        self.tracer = self.provider.get_tracer("app")

    def export(self, card):
        self.exported_cards.append(card)

    def flush_cards(self):
        """Flush the provider, and return all cards exported so far."""
        assert self.provider.force_flush()
        return self.exported_cards

    def shut_down_and_get_cards(self):
        self.provider.shutdown()
        return self.exported_cards

    def start_agent_span(self, **options):
        attributes = {"gen_ai.operation.name": "invoke_agent"}
        return self.tracer.start_as_current_span("invoke_agent main", attributes=attributes, **options)

    @contextmanager
    def start_tool_span(self, name, arguments=None, result="ok", **options):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.arguments": json.dumps(arguments or {}),
        }
        with self.tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes, **options) as span:
            yield span
            span.set_attribute("gen_ai.tool.call.result", json.dumps(result))

    def call_tool(self, *arguments, **options):
        with self.start_tool_span(*arguments, **options):
            pass

    def call_model(self, input_messages, output_parts):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps(input_messages),
            "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": output_parts}]),
        }
        self.tracer.start_span("chat", attributes=attributes).end()

    def replay_trace(self, data):
        """Start and end the spans in the OTLP bytes `data` in timestamp order, parents first."""
        spans = {record.metadata.span_id: record for record in read_records(data, "trace") if isinstance(record, Span)}
        sdk_spans = {}

        def start_span(span):
            span_id = span.metadata.span_id
            if span_id not in sdk_spans:
                parent = spans.get(span.metadata.parent_id)
                context = trace.set_span_in_context(start_span(parent) if parent else trace.INVALID_SPAN)
                tracer = self.provider.get_tracer(span.scope or "app")
                tracer.resource = Resource(_convert_attributes(span.resource or {}))
                sdk_spans[span_id] = tracer.start_span(span.name, context, start_time=span.metadata.start_time)
            return sdk_spans[span_id]

        starts = [(span.metadata.start_time, False, span_id) for span_id, span in spans.items()]
        ends = [(span.metadata.end_time, True, span_id) for span_id, span in spans.items()]
        for _, is_end, span_id in sorted(starts + ends):
            span, sdk_span = spans[span_id], start_span(spans[span_id])
            if is_end:
                sdk_span.set_attributes(_convert_attributes(span.attributes))
                for event in span.events:
                    sdk_span.add_event(event.name, _convert_attributes(event.attributes))
                sdk_span.set_status(trace.StatusCode.ERROR if span.metadata.failed else trace.StatusCode.UNSET)
                sdk_span.end(span.metadata.end_time)


def _convert_attributes(attributes):
    return {key: value if isinstance(value, str | int | float) else list(value) for key, value in attributes.items()}
