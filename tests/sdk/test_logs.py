"""Log records from `logging` and from a `LoggerProvider`."""

import json
import logging

import pytest

from otel_agent_diff import RunCardLogHandler, RunCardLogProcessor, diff
from otel_agent_diff.card.serialization import encode_card

try:
    from opentelemetry.logs import LogRecord, SeverityNumber
    from opentelemetry.sdk.logs import LoggerProvider
except ImportError:
    from opentelemetry._logs import LogRecord, SeverityNumber
    from opentelemetry.sdk._logs import LoggerProvider


@pytest.fixture
def logger(app):
    logger = logging.Logger("shop")
    logger.addHandler(RunCardLogHandler(app.processor))
    return logger


@pytest.fixture
def otel_logger(app):
    provider = LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(RunCardLogProcessor(app.processor))
    yield provider.get_logger("shop")
    provider.shutdown()


def test_handler_keeps_template_without_arguments_or_plain_message(app, logger):
    logger.error("outside any run")
    with app.start_agent_span():
        logger.warning("no card for %s", "secret-name")
        logger.warning("no card for %s", "secret-other")
        logger.error("secret-text", exc_info=KeyError("secret-key"))
    (card,) = app.flush_cards()
    assert [(log.logger, log.level, log.template, log.error, log.count) for log in card.logs] == [
        ("shop", "ERROR", None, "KeyError", 1),
        ("shop", "WARN", "no card for %s", None, 2),
    ]
    assert b"secret-" not in encode_card(card)


def test_unprintable_message_counts_as_dropped(app, logger):
    class Unprintable:
        def __str__(self):
            raise ValueError

    with app.start_agent_span():
        logger.error(Unprintable())
    assert [card.dropped for card in app.flush_cards()] == [1]


def test_new_error_record_fails_diff(app, otel_logger):
    for severity in (SeverityNumber.INFO, SeverityNumber.ERROR):
        with app.start_agent_span():
            app.call_tool("refund")
            otel_logger.emit(LogRecord(severity_number=severity, body="refund sent"))
    assert diff(*app.flush_cards()).reasons == ["new error logged"]


def test_log_event_content_is_added_to_its_turn(app, otel_logger):
    output = [{"role": "assistant", "parts": [{"type": "tool_call", "id": "1", "name": "refund", "arguments": "{}"}]}]
    with app.start_agent_span(), app.tracer.start_as_current_span("chat", attributes={"gen_ai.operation.name": "chat"}):
        name = "gen_ai.client.inference.operation.details"
        otel_logger.emit(LogRecord(event_name=name, attributes={"gen_ai.output.messages": json.dumps(output)}))
    (card,) = app.flush_cards()
    assert [step.name for step in card.tools] == ["refund"]
    assert len(card.turns) == 1
    assert card.logs == []
