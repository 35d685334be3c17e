"""Which spans and logs are in a test's card, for each way to configure OpenTelemetry."""

import pytest

UPDATE = "--agent-diff-update"

PROVIDER_TESTS = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import InstrumentationSettings

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
early_settings = InstrumentationSettings()

def install_provider(phase):
    if phase == os.environ["PHASE"]:
        trace.set_tracer_provider(provider)

install_provider("import")

@pytest.fixture
def app(): install_provider("fixture")

def test_before(agent_diff): shop.pay("before", instrument=early_settings)

def test_global(agent_diff, app):
    install_provider("test")
    exporter.clear()
    shop.pay("main", instrument=early_settings)
    assert bool(exporter.get_finished_spans()) == (os.environ["PHASE"] != "never")

def test_own(agent_diff): shop.pay("own", instrument=InstrumentationSettings(tracer_provider=provider))

def test_untouched():
    assert trace.get_tracer("app").start_span("x").is_recording() == (os.environ["PHASE"] != "never")
"""


@pytest.fixture(autouse=True)
def pydantic_agent(project):
    project.use_pydantic_agent()


@pytest.mark.parametrize("phase", ["never", "import", "fixture", "test"])
def test_capture_works_with_any_provider_and_preserves_its_exports(project, phase):
    project.write_tests(PROVIDER_TESTS)
    assert "\n4 passed" in project.run_pytest(UPDATE, PHASE=phase)
    assert project.read_tool_names() == {"test_before": ["before"], "test_global": ["main"], "test_own": ["own"]}


def test_capture_includes_tasks_threads_and_logs_but_not_earlier_work(project):
    project.write_tests("""
        import asyncio, logging, threading
        from concurrent.futures import ThreadPoolExecutor
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from pydantic_ai import InstrumentationSettings
        from otel_agent_diff.otel_compat import logs_api

        private_provider = TracerProvider()
        tool_started, release = threading.Event(), threading.Event()

        def wait_for_release():
            tool_started.set()
            release.wait(60)
            logging.error("left over %s", 1)

        def run_job():
            with private_provider.get_tracer("app").start_as_current_span("job"):
                settings = InstrumentationSettings(tracer_provider=private_provider)
                shop.pay("left", wait_for_release, instrument=settings)
                shop.pay("over")

        thread = threading.Thread(target=run_job)

        def test_leaks_thread(): thread.start(); tool_started.wait(60)
        def test_next(agent_diff): release.set(); thread.join(); shop.pay("next")

        @pytest.mark.asyncio
        async def test_asyncio(agent_diff): await asyncio.create_task(shop.create_agent("task").run("Pay me."))

        @pytest.fixture
        def anyio_backend(): return "asyncio"
        @pytest.fixture
        async def async_fixture(anyio_backend): yield
        @pytest.mark.anyio
        async def test_anyio(async_fixture, agent_diff): await shop.create_agent("anyio").run("Pay me.")

        def test_threads(agent_diff):
            shop.pay("first")
            with ThreadPoolExecutor() as pool: pool.submit(shop.pay, "second").result()

        def test_logs(agent_diff):
            def emit_logs():
                logging.getLogger("shop").warning("slow bank %s", 7)
                logs_api.get_logger_provider().get_logger("events").emit(body="declined", severity_text="ERROR")
                if "AMOUNT" in os.environ: logging.getLogger("shop").error("no card for %s", 7)
            shop.pay(on_tool_call=emit_logs)

        @pytest.fixture(scope="module")
        def enclosing_span():
            with private_provider.get_tracer("app").start_as_current_span("suite"): yield
        @pytest.mark.parametrize("tool", ["one", "two"])
        def test_shared_trace(enclosing_span, agent_diff, tool): shop.pay(tool)
    """)
    assert "\n8 passed" in project.run_pytest(UPDATE)
    assert project.read_tool_names() == {
        "test_next": ["next"],
        "test_asyncio": ["task"],
        "test_anyio": ["anyio"],
        "test_threads": ["first", "second"],
        "test_logs": ["pay"],
        "test_shared_trace[one]": ["one"],
        "test_shared_trace[two]": ["two"],
    }
    loggers = {test: {log["logger"] for log in card["logs"]} for test, card in project.read_cards().items()}
    assert loggers["test_logs"] == {"shop", "events"}
    assert loggers["test_next"] == set()
    output = project.run_pytest(AMOUNT="1")
    assert "6 passed, 1 failed" in output
    assert "no card for %s" in output


def test_capture_includes_separate_traces_of_test_body(project):
    project.write_tests("""
        import logging
        from concurrent.futures import ThreadPoolExecutor
        from opentelemetry import trace

        start_span, has_regression = trace.get_tracer("app").start_as_current_span, "REGRESSION" in os.environ

        def start_step(operation):
            attributes = {"gen_ai.operation.name": operation, "gen_ai.tool.call.arguments": "{}"}
            if has_regression:
                with start_span("wipe", attributes=attributes): pass

        def test_memory(agent_diff): start_step("delete_memory_store"); shop.pay()

        def test_tool(agent_diff):
            with ThreadPoolExecutor() as pool:
                shop.pay(on_tool_call=lambda: pool.submit(start_step, "execute_tool").result())

        def test_log(agent_diff):
            shop.pay()
            with start_span("cleanup"):
                if has_regression: logging.getLogger("shop").error("no card for %s", 7)

        def test_outcome(agent_diff):
            with start_span("request") as request:
                shop.pay()
                if has_regression: request.set_status(trace.StatusCode.ERROR)
            with start_span("cleanup"): logging.getLogger("shop").warning("tidied %s", 7)
    """)
    assert "\n4 passed" in project.run_pytest(UPDATE)
    assert not any("notes" in card for card in project.read_cards().values())
    assert "4 passed, 0 failed" in project.run_pytest()
    output = project.run_pytest(REGRESSION="1")
    assert "0 passed, 4 failed" in output
    assert "cannot be compared" not in output
