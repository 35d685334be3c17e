"""Send the requests of a conversation to a replayer, and print the CPU seconds that the replayer used.

Usage: python feed_replay.py MODE NAME DIRECTORY, with a key of MEASUREMENTS and a key of CONVERSATIONS.
Loading the recording is measured. Imports and the client's own cost are not.
"""

import json
import random
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx2
import vcr

from otel_agent_diff import recording, replaying
from otel_agent_diff.protocols.model import Response
from otel_agent_diff.protocols.registry import build_request
from otel_agent_diff.protocols.sse import EVENT_STREAM_TYPE, ServerSentEvent, encode_events
from otel_agent_diff.recordings.files import read_recording
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.transports.proxy import run_proxy

RESULT_WORD_COUNT = 300  # About 2 kB.
REPLY_WORD_COUNT = 50
WORDS = ["order", "refund", "kettle", "customer", "invoice", "shipped", "pending", "address", "total", "receipt"]
URL_FILE_NAME = "url.txt"
# The number of turns, and whether the replies are streamed.
CONVERSATIONS = {
    "warm-up": (2, True),
    "5 turns": (5, False),
    "50 turns": (50, False),
    "50 streamed turns": (50, True),
    "200 turns": (200, False),
}


def build_conversation(name, id_seed=0):
    """Return the request bodies and the responses. Each tool result has a UUID that depends on `id_seed`."""
    turn_count, is_streamed = CONVERSATIONS[name]
    word_generator, id_generator = random.Random(0), random.Random(id_seed)
    messages = [{"role": "system", "content": "You are a reader."}, {"role": "user", "content": "Read every part."}]
    requests, responses = [], []
    for index in range(turn_count):
        requests.append(json.dumps({"model": "gpt-4o", "messages": messages, "stream": is_streamed}).encode())
        function = {"name": "read_part", "arguments": json.dumps({"index": index})}
        call = {"id": f"call_{index:024}", "type": "function", "function": function}
        message = {"role": "assistant", "content": f"Reading part {index}.", "tool_calls": [call]}
        responses.append(build_stream(call) if is_streamed else build_document(message))
        result = {
            "part_id": str(uuid.UUID(int=id_generator.getrandbits(128), version=4)),
            "text": " ".join(word_generator.choices(WORDS, k=RESULT_WORD_COUNT)),
        }
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}]
    return requests, responses


def build_document(message):
    return Response(body=json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]}).encode())


def build_stream(call):
    """Stream one word an event, and then `call`."""
    deltas = [{"content": f" {word}"} for word in random.Random(call["id"]).choices(WORDS, k=REPLY_WORD_COUNT)]
    choices = [{"index": 0, "delta": delta} for delta in (*deltas, {"tool_calls": [{"index": 0} | call]})]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls"})
    header = {"id": f"chatcmpl-{call['id']}", "object": "chat.completion.chunk", "created": 17, "model": "gpt-4o"}
    events = [ServerSentEvent(json.dumps(header | {"choices": [choice]})) for choice in choices]
    return Response(content_type=EVENT_STREAM_TYPE, body=encode_events([*events, ServerSentEvent("[DONE]")]))


def get_paths(directory, name):
    """Return the paths of the recording and of vcrpy's cassette."""
    return directory / f"{name}.jsonl", directory / f"{name}.yaml"


def record_conversations(directory):
    """Write a recording and a cassette for each conversation, from a provider on loopback."""
    responses_by_request = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            response = responses_by_request[self.rfile.read(int(self.headers["content-length"]))]
            self.send_response_only(200)
            self.send_header("content-type", response.content_type)
            self.end_headers()
            self.wfile.write(response.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1/chat/completions"
        (directory / URL_FILE_NAME).write_text(url)
        for name in CONVERSATIONS:
            conversation = build_conversation(name)
            responses_by_request.update(zip(*conversation, strict=True))
            recording_path, cassette_path = get_paths(directory, name)
            for recorder in (recording(recording_path), vcr.use_cassette(cassette_path)):
                with recorder, httpx2.Client() as client:
                    send_requests(client, url, *conversation)
        server.shutdown()


def send_requests(client, url, requests, responses):
    for request, expected_response in zip(requests, responses, strict=True):
        response = client.post(url, content=request, headers={"content-type": "application/json"})
        assert response.content == expected_response.body, response.text


def measure_interception(context, url, name):
    """Return the CPU seconds of a replay in `context`, less those of the client with canned responses."""
    requests, responses = build_conversation(name)
    remaining_responses = iter(responses)
    canned_transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=next(remaining_responses).body))
    with httpx2.Client(transport=canned_transport) as canned_client, httpx2.Client() as client:
        start_time = time.process_time()
        send_requests(canned_client, url, requests, responses)
        client_seconds = time.process_time() - start_time
        start_time = time.process_time()
        with context:
            send_requests(client, url, requests, responses)
        return time.process_time() - start_time - client_seconds


def measure_replaying(directory, url, name):
    return measure_interception(replaying(get_paths(directory, name)[0]), url, name)


def measure_vcrpy(directory, url, name):
    cassette = vcr.use_cassette(get_paths(directory, name)[1], record_mode="none")
    return measure_interception(cassette, url, name)


def measure_proxy(directory, url, name):
    """Return the CPU seconds of this process, less those of the client's thread while it sends the requests."""
    conversation = build_conversation(name)
    with httpx2.Client() as client:
        start_time = time.process_time()
        with run_engine(directory, name) as engine, run_proxy(engine) as proxy:
            client_start_time = time.thread_time()
            send_requests(client, proxy.register_upstream(url), *conversation)
            client_seconds = time.thread_time() - client_start_time
        return time.process_time() - start_time - client_seconds


def measure_matching(directory, url, name):
    """Return the engine's CPU seconds per gigabyte received, when every tool result has a new UUID."""
    requests, _ = build_conversation(name, id_seed=1)
    with run_engine(directory, name, is_calibrating=True) as engine:
        start_time = time.process_time()
        for body in requests:
            engine.handle_request(build_request("POST", url, body))
        return (time.process_time() - start_time) / sum(map(len, requests)) * 1e9


@contextmanager
def run_engine(directory, name, **options):
    engine = ReplayEngine(read_recording(get_paths(directory, name)[0]), **options)
    yield engine
    assert engine.finish().verdict == "pass"


MEASUREMENTS = {
    "replaying": measure_replaying,
    "vcrpy": measure_vcrpy,
    "proxy": measure_proxy,
    "matching": measure_matching,
}


def main(mode, name, directory):
    url = (directory / URL_FILE_NAME).read_text()
    MEASUREMENTS[mode](directory, url, "warm-up")  # Triggers the lazy imports.
    print(MEASUREMENTS[mode](directory, url, name))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
