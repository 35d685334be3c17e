from concurrent.futures import ThreadPoolExecutor

from recordings.builder import RecordingBuilder, build_model_request, build_result, start_conversation

from otel_agent_diff.protocols.model import Request, Response, ToolCall
from otel_agent_diff.protocols.registry import parse_reply
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.recorder import Recorder


def test_events_are_in_start_order():
    recorder = Recorder("case")
    exchanges = [recorder.handle_request(Request(endpoint=f"GET host/{index}", body=b"")) for index in range(3)]
    exchanges[2].finish(Response(body=b"2"))
    exchanges[0].finish(Response(body=b"0"))
    recording = recorder.build_recording(exit_status=1)
    first, unfinished, last = recording.events
    assert (recording.case, recording.exit_status, first.response.body, last.response.body) == ("case", 1, b"0", b"2")
    assert last.end_time <= first.end_time <= unfinished.end_time
    assert (unfinished.response.status, unfinished.response.is_aborted) == (0, True)


def test_live_request_keeps_credential():
    recorder, request = Recorder(), Request(endpoint="POST host/", body=b'{"password":"hunter2"}')
    assert recorder.handle_request(request).request is request
    assert recorder.build_recording().events[0].request.parameters == {"password": "<credential>"}


def test_concurrent_requests_keep_their_responses():
    recorder = Recorder()

    def record_exchange(index):
        recorder.handle_request(Request(endpoint="POST host/", body=b"%d" % index)).finish(Response(body=b"%d" % index))

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(record_exchange, range(400)))
    pairs = [(event.request.parameters, int(event.response.body)) for event in recorder.build_recording().events]
    assert sorted(pairs) == [(index, index) for index in range(400)]


def test_replay_passes_live_token_to_next_tool():
    recorded_request, live_request = (
        build_model_request(
            "chat", messages=[*start_conversation(), build_result("c", {"access_token": token})], stream=True
        )
        for token in ("recorded-token", "live-token")
    )
    builder = RecordingBuilder()
    builder.add_reply(recorded_request, calls=[ToolCall("d", "get_order", {"access_token": "recorded-token"})])
    engine = ReplayEngine(builder.build_recording(), live_tools=True)
    reply = parse_reply("chat", engine.handle_request(live_request))
    assert reply.tool_calls[0].arguments == {"access_token": "live-token"}
    assert engine.finish().verdict == "pass"
