"""Send each card over OTLP as a summary span or log record in its run's trace."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.serialization import seal_card
from otel_agent_diff.export.errors import ExportError

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource


class OTLPCardExporter:
    """Sends each card as a span or a log record. Omitted arguments default to the OTEL_EXPORTER_OTLP_* variables.

    An explicit `endpoint` never receives the headers or the client certificate that those variables configure.
    `timeout` is in seconds per request, and includes retries.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        protocol: Literal["grpc", "http/protobuf"] | None = None,
        headers: Mapping[str, str] | None = None,
        signal: Literal["span", "log"] = "span",
        *,
        timeout: float | None = None,
        resource: Resource | None = None,
    ) -> None:
        # Importing this module must not load the OpenTelemetry SDK, on any Python version.
        from opentelemetry.sdk.resources import Resource

        from otel_agent_diff.export import otlp_client, otlp_settings, otlp_summary

        if signal not in ("span", "log"):
            raise ValueError(f"signal must be 'span' or 'log', not {signal!r}")
        self._build_card_records = otlp_summary.build_card_records
        self._encode_request = otlp_summary.encode_span_request if signal == "span" else otlp_summary.encode_log_request
        settings = otlp_settings.resolve_settings(
            "traces" if signal == "span" else "logs", endpoint, protocol, headers or {}, timeout
        )
        # The transport is imported now, because an import can fail at interpreter exit.
        if settings.is_grpc:
            from otel_agent_diff.export.otlp_grpc import GrpcTransport

            self._client = otlp_client.OTLPClient(partial(GrpcTransport, settings), settings.timeout_seconds)
        else:
            from otel_agent_diff.export.otlp_http import HttpTransport

            self._client = otlp_client.OTLPClient(partial(HttpTransport, settings), settings.timeout_seconds)
        # Resource detection starts threads, which is impossible at interpreter exit, so it cannot be deferred.
        self._resource = resource or Resource.create()

    def export(self, card: RunCard, attributes: Mapping[str, Any] | None = None) -> None:
        """Send `card`, with `attributes` added to its summary.

        Raise `ExportError`, which is an `OSError`, if the endpoint does not accept it.
        """
        try:
            # With one record per request, a rejection applies to exactly one card.
            for record in self._build_card_records(card if card.seal else seal_card(card), attributes or {}):
                self._client.send_request(self._encode_request(record, self._resource))
        except ExportError as error:
            error.run_id = card.run_id
            raise
