"""Read application log records, which make up a card's `logs` channel."""

import re
from functools import lru_cache

from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import LogObservation, Observation
from otel_agent_diff.telemetry import LogRecord
from otel_agent_diff.values.classification import is_high_entropy
from otel_agent_diff.values.dynamic import mask_dynamic_values
from otel_agent_diff.values.parsing import serialize_value
from otel_agent_diff.values.redaction import redact_text

TEMPLATE_ATTRIBUTES = ("log.record.template", "logfire.msg_template", "message_template.text", "{OriginalFormat}")

_LEVELS = ("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL")
_LEVEL_ALIASES = {"WARNING": "WARN", "CRITICAL": "FATAL", "SEVERE": "ERROR", "ERR": "ERROR"}
_SEVERITY_NUMBERS_PER_LEVEL = 4
_PLACEHOLDER_PATTERN = (
    r"%(?:\(\w+\))?[-+#0]*[\d*]{0,4}(?:\.[\d*]{1,4})?[A-Za-z]"
    r"|\$?\{(?:[@$]?[A-Za-z_][\w.]*=?|\d{0,2})(?:![rsa])?(?:[:,][^{}\s]{0,8})?\}"
)
_VALUE_PATTERN = r"://\w|\w@\w+\.|\d(?:[ .,-]?\d){3}"  # A URL, an email address, or a number of four or more digits.


def read_log(record: LogRecord) -> list[Observation]:
    """Read `record`, keeping its message template if that holds no content, and its message otherwise."""
    attributes = record.attributes
    message = record.event_name if record.body is None else serialize_value(record.body)
    template = next((coerce_string(attributes[key]) for key in TEMPLATE_ATTRIBUTES if key in attributes), None)
    # A template that occurs verbatim in the message may be a formatted f-string.
    if template and (template in message or not has_literal_text(template)):
        message, template = message or template, None
    elif template and _has_interpolated_values(template):
        message, template = template, None
    return [
        LogObservation(
            record.metadata,
            logger=record.scope,
            level=_get_level(record),
            template=template,
            message=None if template else message,
            error_type=coerce_string(attributes.get("exception.type") or attributes.get("error.type")),
        )
    ]


@lru_cache(maxsize=1024)
def has_literal_text(template: str) -> bool:
    """Return whether `template` has a letter outside its placeholders. `%s` would make all messages equal."""
    return any(map(str.isalpha, re.sub(_PLACEHOLDER_PATTERN, "", template)))


@lru_cache(maxsize=1024)
def _has_interpolated_values(template: str) -> bool:
    """Return whether `template` was partly formatted before it was logged, which makes it content."""
    text = re.sub(_PLACEHOLDER_PATTERN, "{}", template)
    return (
        bool(mask_dynamic_values(template)[1] or re.search(_VALUE_PATTERN, text) or is_high_entropy(text))
        or redact_text(text) != text
    )


def _get_level(record: LogRecord) -> str:
    if record.severity > 0:
        return _LEVELS[min((record.severity - 1) // _SEVERITY_NUMBERS_PER_LEVEL, len(_LEVELS) - 1)]
    severity_text = record.severity_text.upper()
    return severity_text if severity_text in _LEVELS else _LEVEL_ALIASES.get(severity_text, "INFO")
