"""Three ways to run the service in a test, and helpers that build requests and read results.

`ServiceProcess` runs the real command. `LoopbackService` runs the real receivers with a manual clock.
`InProcessService` runs only ingestion and finalization, also with a manual clock.
"""

import json
import math
import os
import re
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

from converters import build_protobuf_request
from polling import TIMEOUT_SECONDS, wait_until
from trace_builder import read_records

from otel_agent_diff.card.builder import create_digester
from otel_agent_diff.card.serialization import decode_card, seal_card
from otel_agent_diff.environment import KEY_VARIABLE
from otel_agent_diff.export.files import RunCardDirectory
from otel_agent_diff.listeners import ListenerConfig
from otel_agent_diff.service.config import TimingConfig
from otel_agent_diff.service.finalizer import RunFinalizer
from otel_agent_diff.service.ingestion import RequestIngestor
from otel_agent_diff.service.request_digesting import GroupedRecords, RequestDigester
from otel_agent_diff.service.server import Service, open_receivers
from otel_agent_diff.service.state.directory import StateDirectory
from otel_agent_diff.service.state.recovery import StateRecovery
from otel_agent_diff.service.state.rows import decode_row
from otel_agent_diff.service.state.store import StateStore
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

CLI_COMMAND = [sys.executable, "-m", "otel_agent_diff"]
JSON, PROTOBUF = "application/json", "application/x-protobuf"
NO_PROXY_VARIABLES = {"no_proxy": "127.0.0.1,localhost"}
ANY_LOOPBACK_PORT = "127.0.0.1:0"


def build_trace_request(spans):
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": "test"}, "spans": list(spans)}]}]}


def build_log_request(records):
    return {"resourceLogs": [{"scopeLogs": [{"scope": {"name": "app"}, "logRecords": list(records)}]}]}


def encode_request(request, media_type=JSON):
    return json.dumps(request).encode() if media_type == JSON else build_protobuf_request(request).SerializeToString()


def send_http_request(url, body, media_type=JSON, path="/v1/traces", tls=None, method="POST", **headers):
    """Send `body`, which is bytes or a request dict, and return the response with a `body` attribute."""
    address = urlsplit(url).netloc
    with closing(HTTPSConnection(address, context=tls) if tls else HTTPConnection(address)) as connection:
        connection.timeout = TIMEOUT_SECONDS
        body = encode_request(body, media_type) if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, body, {"Content-Type": media_type, **headers})
        response = connection.getresponse()
        response.body = response.read()
        return response


def read_card_directory(directory):
    """Return the cards in `directory` by run id, and assert that no run has two."""
    cards = [decode_card(path.read_bytes(), path.name) for path in directory.glob("*.json")]
    assert len({card.run_id for card in cards}) == len(cards)
    return {card.run_id: card for card in cards}


def decompress_entries(connection):
    return b"\n".join(line for (row,) in connection.execute("SELECT lines FROM entries") for line in decode_row(row)[0])


def build_cards_from_file(path):
    return {card.run_id: seal_card(card) for card in load_cards([path], "none", Hasher())}


def read_exported_records(path):
    """Return the records in the complete lines that a Collector's file exporter has written to `path`."""
    lines = path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""
    return list(read_records(lines, "output")) if lines else []


class _ServiceClient:
    """HTTP requests to the service at `self.http_url`."""

    def send_request(self, *arguments, **options):
        return send_http_request(self.http_url, *arguments, **options)

    def send_spans(self, spans, **options):
        return self.send_request(build_trace_request(spans), **options)

    def get_health(self, **options):
        """Return the JSON body of /health, with the HTTP status added as `code`."""
        response = self.send_request(None, path="/health", method="GET", **options)
        return json.loads(response.body) | {"code": response.status}

    def get_counter(self, name):
        return self.get_health()["counts"].get(name, 0)


class ServiceProcess(_ServiceClient):
    """`otel-agent-diff serve` in a subprocess. `variables` are additional environment variables."""

    def __init__(
        self, output_directory, *options, http=ANY_LOOPBACK_PORT, grpc=ANY_LOOPBACK_PORT, quiet_seconds=0.2, **variables
    ):
        self.output_directory = output_directory
        addresses = ["--http", http, *(["--grpc", grpc] if grpc else [])]
        self.process = subprocess.Popen(
            [*CLI_COMMAND, "serve", "--out", output_directory, *addresses, "--quiet-for", str(quiet_seconds), *options],
            env=os.environ | NO_PROXY_VARIABLES | {KEY_VARIABLE: "none"} | variables,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._log_lines = []
        self._log_reader = threading.Thread(target=lambda: self._log_lines.extend(self.process.stderr), daemon=True)
        self._log_reader.start()
        try:
            wait_until(lambda: self._find_urls() or not self._log_reader.is_alive(), description="the service listens")
            urls = self._find_urls()
            assert urls, self._log_lines
        except BaseException:
            self.kill()
            raise
        self.http_url, self.grpc_url = urls["http"], urls.get("grpc")

    def _find_urls(self):
        return dict(re.findall(r"(http|grpc) at ([^\s,]+)", "".join(self._log_lines)))

    def wait_for_card(self, run_id):
        return wait_until(
            lambda: read_card_directory(self.output_directory).get(run_id), description=f"run {run_id} has a card"
        )

    def wait_for_counter(self, name, minimum=1):
        wait_until(lambda: self.get_counter(name) >= minimum, description=f"{name} reaches {minimum}")

    def stop(self):
        """Send SIGTERM and return the exit status."""
        self.process.terminate()
        return self.process.wait(TIMEOUT_SECONDS)

    def kill(self):
        self.process.kill()
        self.process.wait(TIMEOUT_SECONDS)
        self._log_reader.join(TIMEOUT_SECONDS)
        self.process.stderr.close()


class LoopbackService(_ServiceClient):
    """A `Service` with both receivers, on the event loop of `portal`. Time passes only in `advance_clock`."""

    timing = TimingConfig()

    def __init__(self, portal, output_directory, state_path=None, now=1000.0):
        self.output_directory, self.now, self._portal = output_directory, now, portal
        with ExitStack() as stack:
            digester, card_store = create_digester("none", Hasher()), RunCardDirectory(output_directory)
            counters, recovery = Counter(), None
            if state_path:
                recovery = StateRecovery(
                    StateDirectory(state_path.parent), None, output_directory, card_store, counters, now
                )
            store = recovery.store if recovery else StateStore(None, None)
            stack.callback((recovery or store).close)
            self._service = Service(
                store,
                digester,
                self.timing,
                card_store,
                counters=counters,
                recovery=recovery,
                is_forwarding=True,
                clock=lambda: self.now,
            )
            stack.enter_context(self._service.state_executor)
            receivers = open_receivers(self._service, ListenerConfig(http=ANY_LOOPBACK_PORT, grpc=ANY_LOOPBACK_PORT))
            urls = stack.enter_context(portal.wrap_async_context_manager(receivers))
            portal.call(self._service.resume_after_restart)
            self.close = stack.pop_all().close
        self.http_url, self.grpc_url = urls["http"], urls["grpc"]

    def list_queued_run_ids(self):
        cards = self._service.state_executor.submit(self._service.store.list_queued_cards, 1000).result()
        return {decode_card(card, "outbox").run_id for card in cards}

    def advance_clock(self, seconds):
        """Advance the clock by `seconds`, run the finalizer until it is idle, and return all cards by run id."""
        self.now += seconds
        while self._portal.call(self._service.run_finalizer_step):
            pass
        return read_card_directory(self.output_directory)


class InProcessService:
    """The ingestor, state store and finalizer, with the default timing. Time passes only in `advance_clock`."""

    timing = TimingConfig()

    def __init__(self, output_directory, state_path=None):
        self.output_directory, self.now, self.counters = output_directory, 1000.0, Counter()
        self.store, card_store = StateStore(state_path, None), RunCardDirectory(output_directory)
        digester = create_digester("none", Hasher())
        self.ingestor = RequestIngestor(self.store, self.timing, self.counters, card_store)
        self._request_digester = RequestDigester(digester)
        self._finalizer = RunFinalizer(
            self.store, digester, self.timing, self.counters, card_store, forward_cards=True, retry_deadlines={}
        )

    def send_records(self, spans=(), records=()):
        """Ingest `spans` and the log `records` as one request each, and return how many arrived too late."""
        requests = [build_trace_request(spans)] if spans else []
        requests += [build_log_request(records)] if records else []
        return sum(self.ingest_records(read_records(encode_request(request), "request")) for request in requests)

    def ingest_records(self, records):
        """Ingest the decoded `records` as one request, and return how many arrived too late."""
        grouped = GroupedRecords.from_records(records)
        request = self._request_digester.digest_request(grouped, self.store.read_worktree_roots(grouped.by_trace_id))
        return self.ingestor.store_request(request, self.now)

    def advance_clock(self, seconds):
        """Advance the clock by `seconds`, finalize and prune runs, and return all cards by run id."""
        self.now += seconds
        self._finalizer.finalize_due_runs(self.now, math.inf)
        with self.store.transaction():
            while self.store.prune_traces(self.now - self.timing.retention_seconds, self.now, 10**6):
                pass
        return read_card_directory(self.output_directory)

    def dump_state(self):
        """Return the bytes of the state database, followed by its decompressed entries."""
        return self.store.connection.serialize() + decompress_entries(self.store.connection)

    def count_rows(self, table):
        return self.store.connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
