"""Assemble the service from its components, and run it until it receives a stop signal."""

__lazy_modules__ = [
    "otel_agent_diff.export.otlp",
    "otel_agent_diff.service.forwarder",
    "otel_agent_diff.service.rule_monitor",
]

import asyncio
import logging
import time
from contextlib import ExitStack, closing
from pathlib import Path
from signal import SIGINT, SIGTERM

from otel_agent_diff.card.builder import create_digester
from otel_agent_diff.errors import InputError
from otel_agent_diff.export.files import RunCardDirectory
from otel_agent_diff.export.otlp import OTLPCardExporter
from otel_agent_diff.listeners import ListenerConfig
from otel_agent_diff.policy.file import resolve_policy
from otel_agent_diff.service.config import ServerConfig
from otel_agent_diff.service.forwarder import BaselineEvaluator, CardForwarder
from otel_agent_diff.service.key_selection import select_hasher
from otel_agent_diff.service.metrics import ServiceCounters, start_metrics_export
from otel_agent_diff.service.rule_monitor import RuleMonitor
from otel_agent_diff.service.run_metrics import RunMetrics
from otel_agent_diff.service.server import Service, open_receivers
from otel_agent_diff.service.state.directory import StateDirectory
from otel_agent_diff.service.state.recovery import StateRecovery

_logger = logging.getLogger("otel_agent_diff")


def run_server(config: ServerConfig, listener_config: ListenerConfig) -> None:
    """Run the service until SIGTERM or SIGINT. Raise `InputError` at startup if a setting is unusable."""
    try:
        exporter = OTLPCardExporter(config.forward_url, timeout=5) if config.forward_url else None
    except ValueError as error:
        raise InputError(
            f"cannot forward to {config.forward_url}: {error}.", "check the OTEL_EXPORTER_OTLP_* variables"
        ) from None
    try:
        card_store = RunCardDirectory(config.output_directory)
    except OSError as error:
        raise InputError(
            f"cannot write cards to {config.output_directory}: {error.strerror}.", "pass a writable directory to --out"
        ) from None
    output_directory = Path(config.output_directory).absolute()
    state_directory = StateDirectory(Path(config.state_directory or output_directory / ".state").absolute())
    hasher = select_hasher(state_directory, config.baseline_path, config.policy_path)
    evaluator = None
    policy = resolve_policy(config.policy_path)[0]
    if config.baseline_path or policy.rules:
        evaluator = BaselineEvaluator(config.baseline_path, config.policy_path, hasher, config.case_attribute)
    with ExitStack() as stack:
        counters, run_metrics = ServiceCounters(), RunMetrics()
        recovery = stack.enter_context(
            closing(StateRecovery(state_directory, hasher.key_id, output_directory, card_store, counters, time.time()))
        )
        store = recovery.store
        service = Service(
            store,
            create_digester("none", hasher),
            config.timing,
            card_store,
            counters=counters,
            recovery=recovery,
            is_forwarding=bool(exporter),
            on_card=RuleMonitor(policy, hasher, counters).record_card if policy.rules else None,
            on_run=run_metrics.record_run if config.metrics_url else None,
            case_attribute=config.case_attribute,
            keep_attributes=config.keep_attributes,
            max_request_bytes=config.max_request_bytes,
        )
        if config.metrics_url:
            stack.callback(start_metrics_export(service.counters, run_metrics, config.metrics_url))
        forwarder = None
        if exporter:
            forwarder = CardForwarder(
                store=store,
                state_executor=service.state_executor,
                counters=service.counters,
                exporter=exporter,
                evaluator=evaluator,
            )
        asyncio.run(_serve_until_stopped(service, listener_config, config.bearer_token, forwarder))


async def _serve_until_stopped(
    service: Service, listener_config: ListenerConfig, token: str | None, forwarder: "CardForwarder | None"
) -> None:
    stop_event, drained_event = asyncio.Event(), asyncio.Event()
    for signal_number in (SIGTERM, SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    async with open_receivers(service, listener_config, token) as urls:
        finalizer_task = asyncio.create_task(service.run_finalizer_loop())
        forwarder_tasks = [asyncio.create_task(forwarder.run_forwarding_loop(drained_event))] if forwarder else []
        for task in (finalizer_task, *forwarder_tasks):
            task.add_done_callback(lambda _: stop_event.set())  # A service with a crashed task must not appear healthy.
        _logger.info("Listening for OTLP: %s", ", ".join(f"{protocol} at {url}" for protocol, url in urls.items()))
        await stop_event.wait()
        _logger.info("Draining")
        if not finalizer_task.done():
            await service.wait_for_quiet_runs()
    if not finalizer_task.cancel():
        finalizer_task.result()
    await service.finalize_due_runs()
    drained_event.set()
    await asyncio.gather(*forwarder_tasks)
    _logger.info("Stopped. Open runs remain in the state for the next start.")
