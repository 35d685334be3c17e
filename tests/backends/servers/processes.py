"""Run real trace backends on loopback, with telemetry and downloads disabled, and send traces to them."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx2
from backends.servers.install import INSTALLATIONS
from converters import encode_protobuf_requests
from otelcol import CollectorProcess, find_free_addresses
from polling import wait_until

# The first start of a Python server compiles thousands of modules, and the four servers start concurrently.
START_TIMEOUT_SECONDS = 900
REQUEST_TIMEOUT_SECONDS = 180

JAEGER_CONFIG = """
extensions:
  jaeger_storage: {backends: {memory_store: {memory: {max_traces: 100000}}}}
  jaeger_query:
    storage: {traces: memory_store}
    http: {endpoint: "${env:QUERY_HTTP}"}
    grpc: {endpoint: "${env:QUERY_GRPC}"}
receivers:
  otlp: {protocols: {http: {endpoint: "${env:OTLP_HTTP}"}}}
exporters:
  jaeger_storage_exporter: {trace_storage: memory_store}
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
  telemetry: {metrics: {level: none}}
"""

ZIPKIN_EXPORT_CONFIG = """
receivers:
  otlp: {protocols: {http: {endpoint: "${env:HTTP}"}}}
exporters:
  zipkin: {endpoint: "${env:ZIPKIN}", timeout: 180s, sending_queue: {enabled: false}}
service:
  pipelines:
    traces: {receivers: [otlp], exporters: [zipkin]}
"""


def list_spans(resources):
    return [span for resource in resources for scope in resource["scopeSpans"] for span in scope["spans"]]


class Server:
    """One backend process. `addresses` is an iterator of free loopback addresses."""

    name: str
    health_path = "/health"

    def __init__(self, directory, addresses, exit_stack):
        self.directory, self.addresses, self.exit_stack = directory, addresses, exit_stack
        self.address = next(addresses)
        self.host, self.port = self.address.split(":")
        self.url = self.otlp_url = f"http://{self.address}"
        self.program = INSTALLATIONS[self.name].program
        self.log_path = directory / "server.log"
        self.client = exit_stack.enter_context(
            # A pooled connection can be closed by the server just as the next request is sent.
            httpx2.Client(
                base_url=self.url, timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False, headers={"Connection": "close"}
            )
        )

    def start_process(self, *command, **variables):
        """Start `command` in a new process group, without the user's backend settings and credentials."""
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.directory), "DO_NOT_TRACK": "true"} | variables
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=self.directory, env=environment, stdout=log, stderr=log, process_group=0
            )
        self.exit_stack.callback(self._kill_process_group)

    def _kill_process_group(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def wait_until_ready(self):
        description = f"{self.name} is ready; its log is {self.log_path}"
        wait_until(self._is_ready, description=description, timeout_seconds=START_TIMEOUT_SECONDS)

    def _is_ready(self):
        assert self.process.poll() is None, f"{self.name} exited:\n{self.log_path.read_text()}"
        try:
            return self.client.get(self.health_path).is_success
        except httpx2.TransportError:
            return False

    def create_namespace(self, name):
        """Create the project or experiment `name`, and return the headers that direct spans to it."""
        return {}

    def send_requests(self, requests, namespace):
        """Send the spans of the OTLP JSON `requests`, and wait until every one can be read."""
        requests = [request for request in requests if "resourceSpans" in request]
        headers = {"Content-Type": "application/x-protobuf"} | self.create_namespace(namespace)
        for body in encode_protobuf_requests(requests):
            response = self.client.post(f"{self.otlp_url}/v1/traces", content=body, headers=headers)
            assert response.is_success, f"{self.name} returned {response.status_code}: {response.text}"
        trace_ids = [span["traceId"] for request in requests for span in list_spans(request["resourceSpans"])]
        for trace_id in set(trace_ids):
            self._wait_until_stored(trace_id, trace_ids.count(trace_id), namespace)

    def _wait_until_stored(self, trace_id, span_count, namespace):
        def is_stored():
            response = self.client.get(self.get_api_url(trace_id, namespace))
            return response.is_success and self.count_spans(response.json()) >= span_count

        description = f"{self.name} has {span_count} spans of trace {trace_id}"
        wait_until(is_stored, description=description, timeout_seconds=REQUEST_TIMEOUT_SECONDS)


class Jaeger(Server):
    name = "jaeger"
    health_path = "/api/v3/services"

    def start(self):
        (self.directory / "config.yaml").write_text(JAEGER_CONFIG)
        otlp_address = next(self.addresses)
        self.otlp_url = f"http://{otlp_address}"
        self.start_process(
            self.program,
            "--config=file:config.yaml",
            QUERY_HTTP=self.address,
            QUERY_GRPC=next(self.addresses),
            OTLP_HTTP=otlp_address,
            OTEL_TRACES_SAMPLER="always_off",  # Jaeger otherwise exports traces of its own queries to port 4317.
        )

    def _is_ready(self):
        # The query service starts before the OTLP receiver.
        return super()._is_ready() and "Everything is ready" in self.log_path.read_text()

    def get_browser_url(self, trace_id, namespace):
        return f"{self.url}/trace/{trace_id}"

    def get_api_url(self, trace_id, namespace):
        return f"{self.url}/api/v3/traces/{trace_id}"

    def count_spans(self, document):
        return len(list_spans(document["result"]["resourceSpans"]))


class Zipkin(Server):
    """Zipkin does not accept OTLP, so a Collector with the Zipkin exporter translates the spans."""

    name = "zipkin"

    def start(self):
        self.start_process(
            "java",
            "-XX:TieredStopAtLevel=1",  # Shortens the start.
            "-Dcom.linecorp.armeria.useJdkDnsResolver=true",  # The default resolver binds a UDP port on all interfaces.
            "-jar",
            self.program,
            f"--armeria.ports[0].ip={self.host}",
            f"--armeria.ports[0].port={self.port}",
            "--armeria.ports[0].protocols[0]=http",
        )
        collector = CollectorProcess(
            self.directory, ZIPKIN_EXPORT_CONFIG, HTTP=next(self.addresses), ZIPKIN=f"{self.url}/api/v2/spans"
        )
        self.exit_stack.callback(collector.stop)
        self.otlp_url = collector.http

    def get_browser_url(self, trace_id, namespace):
        return f"{self.url}/zipkin/traces/{trace_id}"

    def get_api_url(self, trace_id, namespace):
        return f"{self.url}/api/v2/trace/{trace_id}"

    def count_spans(self, document):
        return len(document)


class Phoenix(Server):
    name = "phoenix"
    health_path = "/healthz"

    def start(self):
        self.start_process(
            self.program,
            "-m",
            "phoenix.server.main",
            "serve",
            PHOENIX_HOST=self.host,
            PHOENIX_PORT=self.port,
            PHOENIX_GRPC_PORT=next(self.addresses).split(":")[1],
            PHOENIX_WORKING_DIR=str(self.directory),
            PHOENIX_TELEMETRY_ENABLED="false",
            PHOENIX_ALLOW_EXTERNAL_RESOURCES="false",
            PHOENIX_DISABLE_MODEL_COST_AUTO_UPDATE="true",
            PHOENIX_DISABLE_AGENT_ASSISTANT="true",
            PHOENIX_ENABLE_MCP_SERVER="false",
            PHOENIX_ALLOWED_SANDBOX_PROVIDERS="NONE",
        )

    def create_namespace(self, name):
        if self.client.get(f"/v1/projects/{name}").status_code == 404:
            self.client.post("/v1/projects", json={"name": name}).raise_for_status()
        return {"x-project-name": name}

    def get_browser_url(self, trace_id, namespace):
        project_id = self.client.get(f"/v1/projects/{namespace}").raise_for_status().json()["data"]["id"]
        return f"{self.url}/projects/{project_id}/traces/{trace_id}"

    def get_api_url(self, trace_id, namespace):
        return f"{self.url}/v1/projects/{namespace}/spans?trace_id={trace_id}&limit=1000"

    def count_spans(self, document):
        return len(document["data"])


class Mlflow(Server):
    name = "mlflow"

    def start(self):
        self.experiment_ids = {}
        self.start_process(
            self.program,
            "-m",
            "mlflow",
            "server",
            f"--host={self.host}",
            f"--port={self.port}",
            "--workers=1",
            "--backend-store-uri=sqlite:///mlflow.db",
            MLFLOW_DISABLE_TELEMETRY="true",
            MLFLOW_MODEL_CATALOG_URI="",  # The default downloads model prices.
            MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        )

    def create_namespace(self, name):
        if name not in self.experiment_ids:
            response = self.client.post("/api/2.0/mlflow/experiments/create", json={"name": name})
            self.experiment_ids[name] = response.raise_for_status().json()["experiment_id"]
        return {"x-mlflow-experiment-id": self.experiment_ids[name]}

    def get_browser_url(self, trace_id, namespace):
        return f"{self.url}/#/experiments/{self.experiment_ids[namespace]}/traces/tr-{trace_id}"

    def get_api_url(self, trace_id, namespace):
        return f"{self.url}/api/3.0/mlflow/traces/get?trace_id=tr-{trace_id}"

    def count_spans(self, document):
        return len(document["trace"]["spans"])


SERVER_CLASSES = {server_class.name: server_class for server_class in (Jaeger, Zipkin, Phoenix, Mlflow)}
_MAX_ADDRESSES_PER_SERVER = 3


@contextmanager
def start_servers(directory, names):
    """Start the servers `names` concurrently, and yield them by name without waiting until they are ready."""
    # One allocation for all servers, because a port counts as free until its server has bound it.
    addresses = iter(find_free_addresses(_MAX_ADDRESSES_PER_SERVER * len(names)))
    with ExitStack() as exit_stack:
        servers = {}
        for name in names:
            (directory / name).mkdir()
            servers[name] = SERVER_CLASSES[name](directory / name, addresses, exit_stack)
            servers[name].start()
        yield servers
