"""Check how `serve --forward` treats rejections and throttling."""

import pytest
from otlp_endpoint import Response, build_partial_success, start_endpoint
from trace_builder import build_trace, make_call

each_protocol = pytest.mark.parametrize("protocol", ["grpc", "http"])


@each_protocol
def test_rejected_cards_are_dropped_and_others_delivered(start_service, protocol):
    traces = [build_trace(make_call("get_order"), seed=seed) for seed in range(1, 5)]
    rejections = {traces[0].trace_id: Response(400, "INVALID_ARGUMENT"), traces[2].trace_id: build_partial_success(1)}

    def select_response(request):
        return next(
            (response for run_id, response in rejections.items() if run_id.encode() in request.body), Response()
        )

    with start_endpoint(protocol, select_response=select_response) as (url, requests):
        service = start_service("--forward", url, OTEL_EXPORTER_OTLP_PROTOCOL=protocol)
        service.send_spans([span for trace in traces for span in trace.spans])
        service.wait_for_counter("cards.forwarded", 2)
        service.wait_for_counter("cards.rejected", 2)
        assert (service.get_counter("cards.forwarded"), service.get_counter("forwards.failed")) == (2, 0)
        assert service.stop() == 0
    assert len(requests) == 4


@each_protocol
def test_throttled_card_stays_queued_across_restart(start_service, protocol):
    with start_endpoint(protocol, Response(429, "UNAVAILABLE", retry_after=600), Response()) as (url, requests):
        service = start_service("--forward", url, OTEL_EXPORTER_OTLP_PROTOCOL=protocol)
        service.send_spans(build_trace(make_call("get_order")).spans)
        service.wait_for_counter("forwards.failed")
        assert (service.stop(), len(requests)) == (0, 1)
        start_service("--forward", url, OTEL_EXPORTER_OTLP_PROTOCOL=protocol).wait_for_counter("cards.forwarded")
