"""A service without a free file descriptor asks clients to retry, and loses no record."""

import resource
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from polling import TIMEOUT_SECONDS
from service.harness import JSON, PROTOBUF, build_trace_request, encode_request
from trace_builder import build_trace, make_call


@pytest.mark.parametrize("media_type", [JSON, PROTOBUF])
def test_first_request_at_descriptor_limit_is_stored_after_retry(start_service, media_type):
    service = start_service(grpc=None)
    run = build_trace(make_call("run_sql", {"sql": "UPDATE orders SET total = 1"}, "ok"))
    body = encode_request(build_trace_request(run.spans), media_type)
    with closing(HTTPConnection(urlsplit(service.http_url).netloc, timeout=TIMEOUT_SECONDS)) as connection:

        def send_request(method, path, data=None):
            connection.request(method, path, data, {"content-type": media_type})
            with connection.getresponse() as response:
                response.read()
                return response.status

        assert send_request("GET", "/health") == 200
        limits = resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (0, limits[1]))
        assert send_request("POST", "/v1/traces", body) == 503
        resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, limits)
        assert send_request("POST", "/v1/traces", body) == 200
    assert service.get_counter("records.lost") == 0
    assert service.get_counter("records.accepted") == len(run.spans)
