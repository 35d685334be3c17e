"""The hook that `opentelemetry-instrument` calls after it configures the SDK."""

import logging
from typing import Any

from otel_agent_diff.environment import get_card_directory, get_content_level, list_kept_attributes


def install() -> None:
    """Add a `RunCardProcessor` to the global providers if `OTEL_AGENT_DIFF_DIR` is set."""
    if output_directory := get_card_directory():
        try:
            _install_processors(output_directory, get_content_level())
        except Exception as error:  # Raising would skip the remaining instrumentation hooks.
            logging.getLogger("otel_agent_diff").warning(
                "No run cards will be written to %s: %s", output_directory, error
            )


def _install_processors(output_directory: str, content: Any) -> None:
    # Imported here because every instrumented application loads this module, including those that disable it.
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    from otel_agent_diff.export.files import FileCardExporter
    from otel_agent_diff.otel_compat import logs_api
    from otel_agent_diff.sdk.logs import RunCardLogHandler, RunCardLogProcessor
    from otel_agent_diff.sdk.processor import RunCardProcessor

    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        raise RuntimeError(
            f"the global tracer provider is a {type(provider).__name__}, not the SDK's; install opentelemetry-distro"
        )
    processor = RunCardProcessor(FileCardExporter(output_directory), content=content, attributes=list_kept_attributes())
    provider.add_span_processor(processor)
    if add_log_processor := getattr(logs_api.get_logger_provider(), "add_log_record_processor", None):
        add_log_processor(RunCardLogProcessor(processor))
    handler, original_factory = RunCardLogHandler(processor), logging.getLogRecordFactory()

    # A handler on the root logger would turn the application's `logging.basicConfig` into a no-op.
    def create_and_emit_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = original_factory(*args, **kwargs)
        if record.name:
            handler.emit(record)
        return record

    logging.setLogRecordFactory(create_and_emit_record)
