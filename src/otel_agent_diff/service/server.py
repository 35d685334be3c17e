"""Store export requests, and schedule the finalization, pruning and recovery of the stored runs."""

import asyncio
import logging
import math
import operator
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from io import BytesIO
from typing import Any

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.listeners import ListenerConfig, open_listeners
from otel_agent_diff.observations import DigestedObservation
from otel_agent_diff.service.config import DEFAULT_MAX_REQUEST_BYTES, CardStore, TimingConfig
from otel_agent_diff.service.finalizer import RunFinalizer
from otel_agent_diff.service.ingestion import RequestIngestor
from otel_agent_diff.service.metrics import ServiceCounters
from otel_agent_diff.service.receiver.grpc import create_grpc_server
from otel_agent_diff.service.receiver.http import create_http_application
from otel_agent_diff.service.receiver.responses import RequestDecoder, RequestRejectedError
from otel_agent_diff.service.request_digesting import GroupedRecords, RequestDigester
from otel_agent_diff.service.retry_windows import SenderRetryWindows
from otel_agent_diff.service.state.database import is_damage_error
from otel_agent_diff.service.state.format_v1 import encode_log_entry
from otel_agent_diff.service.state.recovery import StateRecovery
from otel_agent_diff.service.state.store import StateStore
from otel_agent_diff.values.digests import Digester

_PENDING_REQUEST_COUNT = 2  # The capacity, in requests of the maximum size.
_MIN_PENDING_BYTES = 128 * 2**20
_LARGE_REQUEST_BYTES = 4 * 2**20

_POLL_INTERVAL_SECONDS = 0.1
_FINALIZE_BUDGET_SECONDS = 0.25  # Requests wait while runs are finalized.
_PRUNE_INTERVAL_SECONDS = 1
_UNSYNCED_WRITE_SECONDS = 60  # Linux writes dirty pages to disk within 30 seconds.
_EXPIRED_ID_TTL_SECONDS = 7 * 86_400
_logger = logging.getLogger("otel_agent_diff")


class _OverloadError(RequestRejectedError):
    """The pending requests left no capacity to read a request."""


class _OutageError(RequestRejectedError):
    """The service cannot store any request."""


class Service:
    """Stores export requests, and writes a card for each run that is due.

    All access to `store` runs on one thread, in submission order. A large request is decoded and digested on a second
    thread, so that other requests do not wait for it. `clock` returns the Unix time in seconds.
    """

    def __init__(
        self,
        store: StateStore,
        digester: Digester,
        timing: TimingConfig,
        card_store: CardStore,
        *,
        counters: ServiceCounters | None = None,
        recovery: StateRecovery | None = None,
        is_forwarding: bool = False,
        on_card: Callable[[RunCard], None] | None = None,
        on_run: Callable[[RunCard], None] | None = None,
        case_attribute: str | None = None,
        keep_attributes: tuple[str, ...] = (),
        max_request_bytes: int = DEFAULT_MAX_REQUEST_BYTES,
        worktree_roots: Sequence[str] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.store = store
        self.counters = ServiceCounters() if counters is None else counters
        self.max_request_bytes = max_request_bytes
        self.max_pending_bytes = max(_MIN_PENDING_BYTES, _PENDING_REQUEST_COUNT * max_request_bytes)
        self._recovery = recovery
        self._sender_windows = SenderRetryWindows(timing)
        self.state_executor = ThreadPoolExecutor(1, "state")
        self._timing = timing
        self._clock = clock
        self._large_request_executor = ThreadPoolExecutor(1, "large-requests")
        self._large_request_arrival_times: list[float] = []  # Of those that are not yet stored.
        self._request_digester, self._large_request_digester = (
            RequestDigester(thread_digester, worktree_roots, case_attribute, keep_attributes)
            for thread_digester in (digester, Digester(digester.hasher, digester.keep_values, digester.keep_text))
        )
        self._ingestor = RequestIngestor(store, timing, self.counters, card_store)
        self._finalizer = RunFinalizer(
            store,
            digester,
            timing,
            self.counters,
            card_store,
            is_forwarding,
            self._sender_windows.deadlines_by_trace_id,
            on_card,
            on_run,
        )
        self._pending_bytes = 0
        self._store_error: str | None = None
        self._outage_started_at = self._retry_deadline = self._next_prune_at = 0.0

    @property
    def error(self) -> str | None:
        """The reason that the state or the cards cannot be written, or None if the service is healthy."""
        return self._store_error or self._finalizer.write_error

    @contextmanager
    def reserve_capacity(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that reserves bytes of `max_pending_bytes` for one request, until the context exits."""
        reserved_bytes = 0

        def reserve_bytes(byte_count: int) -> None:
            nonlocal reserved_bytes
            if self._pending_bytes + byte_count > self.max_pending_bytes:
                raise _OverloadError(
                    "unavailable",
                    f"pending requests exceed the limit of {self.max_pending_bytes >> 20} MiB; retry later",
                )
            reserved_bytes += byte_count
            self._pending_bytes += byte_count

        try:
            yield reserve_bytes
        finally:
            self._pending_bytes -= reserved_bytes

    async def accept_request(self, body: BytesIO, decode: RequestDecoder, sender: str) -> int:
        """Store the records in `body` durably, and return how many arrived after their retention period.

        `body` is emptied once it is decoded, which releases its memory.
        """
        loop = asyncio.get_running_loop()
        if len(body.getvalue()) < _LARGE_REQUEST_BYTES:
            return await loop.run_in_executor(
                self.state_executor, self._ingest_request, body, decode, sender, self._request_digester, operator.call
            )
        self._large_request_arrival_times.append(arrival_time := self._clock())
        try:
            return await loop.run_in_executor(
                self._large_request_executor,
                self._ingest_request,
                body,
                decode,
                sender,
                self._large_request_digester,
                lambda *call: self.state_executor.submit(*call).result(),
            )
        finally:
            self._large_request_arrival_times.remove(arrival_time)

    async def wait_for_pending_requests(self) -> None:
        """Wait for the requests that are being stored, including those whose clients have disconnected."""
        for executor in (self._large_request_executor, self.state_executor):
            await asyncio.wrap_future(executor.submit(lambda: None))

    async def record_rejection(self, rejection: RequestRejectedError, signal: str, body: bytes, sender: str) -> None:
        """Keep cards from appearing complete without a request that the connection `sender` could not deliver.

        `body` is the part that was read. Only an outage of the service postpones the runs of other senders.
        """
        now = self._clock()
        is_retryable = rejection.reason == "unavailable"
        self.counters["requests.deferred" if is_retryable else "requests.refused"] += 1
        if rejection.reason == "unauthorized" or signal == "metrics":
            return

        def mark_traces() -> None:
            trace_ids = self._ingestor.record_rejected_request(body, signal == "logs", now)
            if is_retryable:
                self._sender_windows.open_connection_window(sender, trace_ids, now)

        if isinstance(rejection, _OutageError):
            self._open_retry_window(now, self._outage_started_at if now < self._retry_deadline else now)
        elif isinstance(rejection, _OverloadError):
            # Not awaited: the response releases the request's memory.
            self.state_executor.submit(self._sender_windows.open_host_window, sender, now)
        else:
            await self._try_on_state_thread(mark_traces)

    async def run_finalizer_loop(self) -> None:
        """Finalize and prune runs until cancelled."""
        await self.resume_after_restart()
        while True:
            if not await self.run_finalizer_step():
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def resume_after_restart(self) -> None:
        """Treat the time since the last stored request as an outage, and postpone the stored runs accordingly."""
        if last_received_at := await self._try_on_state_thread(self.store.get_last_receive_time):
            self._open_retry_window(self._clock(), last_received_at)
            await self._try_on_state_thread(
                lambda: self.store.reschedule_after_restart(self._retry_deadline, _UNSYNCED_WRITE_SECONDS)
            )

    async def run_finalizer_step(self) -> bool:
        """Finalize one batch of due runs, and periodically prune expired ones. Return whether work remains."""
        has_more_work = await self._finalize_batch()
        if (now := self._clock()) >= self._next_prune_at:
            if await self._try_on_state_thread(self._maintain_state):
                return True
            self._next_prune_at = now + _PRUNE_INTERVAL_SECONDS
        return has_more_work

    async def wait_for_quiet_runs(self) -> None:
        """Wait for `run_finalizer_loop` to finalize the runs that are due within one quiet period."""
        deadline = self._clock() + self._timing.quiet_seconds
        while self._clock() < deadline and await self._try_on_state_thread(
            lambda: self.store.get_next_due_trace(deadline) is not None
        ):
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def finalize_due_runs(self) -> None:
        """Finalize the runs that are due. The others may receive more records, so they remain in the state."""
        while await self._finalize_batch():
            pass

    def finalize_all_runs(self) -> None:
        """Finalize every run. Call this only after the receivers have closed."""
        self._finalizer.finalize_due_runs(self._clock() + self._timing.timeout_seconds + 1, math.inf)

    def add_observation_to_all_runs(self, observation: DigestedObservation) -> None:
        """Add `observation` to every trace that has steps. Call this only after the receivers have closed."""
        entries = [encode_log_entry("", [observation])]
        self.store.append_entries(dict.fromkeys(self.store.list_trace_ids_with_steps(), entries))

    def _open_retry_window(self, now: float, outage_started_at: float) -> None:
        self._outage_started_at = outage_started_at
        self._retry_deadline = now + self._timing.get_retry_window(now - outage_started_at)

    def _get_retry_delay(self, now: float) -> float:
        """Return the seconds by which deadlines are postponed, since a pending retry may belong to any run."""
        return self._timing.timeout_seconds if now < self._retry_deadline else 0

    async def _finalize_batch(self) -> bool:
        # Read before queueing: requests queued behind this task may have spans of a run that becomes due meanwhile.
        now = self._clock()
        cutoff_time = min([now, *self._large_request_arrival_times])

        def finalize_runs() -> bool:
            # Under load, take as long as the queued requests did. Otherwise due runs would accumulate without bound.
            budget_seconds = max(_FINALIZE_BUDGET_SECONDS, self._clock() - now)
            return self._finalizer.finalize_due_runs(cutoff_time - self._get_retry_delay(now), budget_seconds)

        return bool(await self._try_on_state_thread(finalize_runs))

    def _ingest_request(
        self,
        body: BytesIO,
        decode: RequestDecoder,
        sender: str,
        digester: RequestDigester,
        call_on_state_thread: Callable[..., Any],
    ) -> int:
        try:
            records = GroupedRecords.from_records(decode(body.getvalue()))
        except MemoryError:
            raise _OverloadError("unavailable", "the service is out of memory") from None
        except OSError as error:  # A decoder could not be imported.
            raise _OutageError("unavailable", f"the request cannot be decoded now: {error.strerror}") from None
        except Exception as error:
            raise RequestRejectedError("malformed", f"not an OTLP export request: {str(error)[:300]!a}") from None
        body.truncate(0)
        trace_ids = list(records.by_trace_id)
        call_on_state_thread(self._sender_windows.record_request, sender, trace_ids, self._clock())
        try:
            roots = call_on_state_thread(self._run_with_recovery, lambda: self.store.read_worktree_roots(trace_ids))
            request = digester.digest_request(records, roots)
            late_count: int = call_on_state_thread(
                self._run_with_recovery, lambda: self._ingestor.store_request(request, self._clock())
            )
        except Exception as error:
            raise _OutageError("unavailable", self._record_store_error(error)) from None
        return late_count

    def _maintain_state(self) -> bool:
        """Clear a resolved store error and prune one batch of traces. Return whether more can be pruned."""
        # A failing health check can divert all requests, so recovery must not depend on one arriving.
        if self._store_error:
            self.store.check_writable()
            self._store_error = None
            _logger.info("The state is writable again")
        now = self._clock()
        self._sender_windows.remove_expired_windows(now)
        if self._recovery:
            self._recovery.restore_removed_files(now)
        received_before = now - self._timing.retention_seconds - self._get_retry_delay(now)
        with self.store.transaction():
            return self.store.prune_traces(received_before, now, _EXPIRED_ID_TTL_SECONDS)

    async def _try_on_state_thread[Result](self, function: Callable[[], Result]) -> Result | None:
        """Run `function` on the state thread. On a storage error, mark the service degraded and return None."""
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self.state_executor, self._run_with_recovery, function
            )
        except (sqlite3.Error, OSError) as error:
            self._record_store_error(error)
            return None

    def _run_with_recovery[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function`. If it finds the state damaged, removed or replaced, rebuild the state and call it again."""
        try:
            return function()
        except sqlite3.Error as error:
            if not self._recovery or not (self.store.damage or is_damage_error(error)):
                raise
            self._recovery.recover_open_store(self.store.damage or str(error), self._clock())
        return function()

    def _record_store_error(self, error: Exception) -> str:
        # The message of any other exception could contain span content.
        cause = error if isinstance(error, sqlite3.Error | OSError) else type(error).__name__
        message = f"the state cannot be written: {cause}"
        if message != self._store_error:
            _logger.warning("Asking clients to retry, because %s", message)
        self._store_error = message
        return message


@asynccontextmanager
async def open_receivers(
    service: Service, config: ListenerConfig, token: str | None = None
) -> AsyncIterator[dict[str, str]]:
    """Receive OTLP for `service` on the addresses in `config`, and yield the bound URLs by protocol."""
    application = create_http_application(service, token, service.max_request_bytes)
    try:
        async with open_listeners(
            config, application, lambda: create_grpc_server(service, token, service.max_request_bytes)
        ) as urls:
            yield urls
    finally:
        await service.wait_for_pending_requests()
