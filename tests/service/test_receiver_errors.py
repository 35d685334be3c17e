"""Check the receivers' routing errors and configurable size limit."""

import gzip

import grpc
import pytest
from google.protobuf.json_format import Parse
from google.rpc.status_pb2 import Status
from service.harness import JSON, PROTOBUF


def test_routing_errors_are_status_messages(start_service):
    service = start_service()
    for media_type in (JSON, PROTOBUF):
        for method, path, expected_status in [("POST", "/v1/spans", 404), ("PUT", "/v1/traces", 405)]:
            response = service.send_request(b"", media_type, path, method=method)
            status = Parse(response.body, Status()) if media_type == JSON else Status.FromString(response.body)
            assert (response.status, response.headers["content-type"]) == (expected_status, media_type)
            assert response.headers["allow"] == ("POST" if expected_status == 405 else None)
            assert path in status.message
    assert service.get_counter("requests.refused") == 0


def test_size_limit_applies_to_both_receivers(start_service):
    service, body = start_service("--max-request-size", "1"), b"{}".ljust(2**20 + 1)
    assert service.send_request(body[:-1]).status == 200
    assert service.send_request(body).status == 413
    assert b"1 MiB" in service.send_request(gzip.compress(body), Content_Encoding="gzip").body
    with grpc.insecure_channel(service.grpc_url.removeprefix("http://")) as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        with pytest.raises(grpc.RpcError, match="1 MiB"):
            export(body * 3)
