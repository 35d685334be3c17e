"""Read the records of a stream, selecting the decoder of each document by its content.

To support another JSON format, add a decoder module and a case in `json_formats`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

import msgspec

from otel_agent_diff.errors import InputError
from otel_agent_diff.formats import framing
from otel_agent_diff.formats.framing import CONSOLE_FORMAT_NAME
from otel_agent_diff.formats.otlp_json import OTLP_JSON_FORMAT_NAME, decode_json_request
from otel_agent_diff.formats.stream import REEXPORT_HINT, ByteStream, is_binary, is_framed
from otel_agent_diff.telemetry import Record, Truncation

if TYPE_CHECKING:
    from otel_agent_diff.formats.json_formats import JsonFormatDetector

SUPPORTED_FORMATS_HINT = (
    "pass a run card, OTLP (JSON or protobuf), console exporter output, "
    "or a JSON export from Jaeger, Tempo, Zipkin, Langfuse, Phoenix, MLflow or Mastra"
)
MAX_SKIPPED_LINES = 1_000_000

_REMOVE_LINE_HINT = "export the file again, or remove that line if it is not part of the trace"
_match_otlp_start = re.compile(rb'(?:\[\s*)?\{\s*"(?:resource_?[SsLlMm]|batches)').match
# Matches what stdout exporters write, but not a program's own output.
_EXPORTER_KEYS = rb'"(?:resource|scope)_?(?:[Ss]pans|[Ll]ogs)"|[Uu]nix_?[Nn]ano"|"(?:trace|span)_id": *"0x'
_TRACE_KEYS = rb'(?i)[".](?:(?:span|trace|run)_?id|tool_ok|session_open|ATIF-v[\d.]{1,9})"'
_NUL_OR_CONFLICT_MARKER = rb"\0|^<{7} "


class NotATraceError(InputError):
    """The input contains nothing that resembles a trace, valid or corrupt."""

    is_well_formed = False  # True if the input is valid JSON or blank.


def read_stream(stream: ByteStream, format_names: set[str]) -> Iterator[Record]:
    """Yield the records of `stream`, and add the name of each detected format to `format_names`."""
    if not stream.fill(1) and stream.is_truncated:
        raise InputError(f"{stream.source} is truncated before its first record.", REEXPORT_HINT)
    if is_binary(stream):
        yield from _read_binary_records(stream, format_names)
    else:
        yield from _TextReader(stream).read_records(format_names)
    if stream.is_truncated:
        yield Truncation(f"{stream.source} is cut off: its compressed data ends too early")


def has_exported_spans(text: bytes) -> bool:
    """Return whether `text` contains a key that an OTLP JSON or console exporter writes."""
    return re.search(_EXPORTER_KEYS, text) is not None


def _read_binary_records(stream: ByteStream, format_names: set[str]) -> Iterator[Record]:
    # Importing protobuf is slow, and `__lazy_modules__` has no effect before Python 3.15.
    from otel_agent_diff.formats.otlp_protobuf import decode_any_request

    read_request = framing.read_framed_request if is_framed(stream) else framing.read_unframed_request
    for record_number in count(1):
        if not stream.fill(1):
            return
        try:
            request = read_request(stream)
            is_json = request.startswith(b"{")
            format_names.add(OTLP_JSON_FORMAT_NAME if is_json else "OTLP protobuf")
            if (records := decode_json_request(request) if is_json else decode_any_request(request)) is None:
                raise ValueError("it is JSON, but not an export request")
            yield from records
        except EOFError:
            if record_number == 1:
                raise InputError(f"{stream.source} is truncated in its first record.", REEXPORT_HINT) from None
            yield Truncation(f"{stream.source} is cut off in record {record_number}")
            return
        except (ValueError, RecursionError) as error:
            problem = f"{stream.source}, record {record_number}, is not valid OTLP: {error}."
            raise InputError(problem, REEXPORT_HINT) from None


class _TextReader:
    """Decode the JSON documents of a text stream, and skip program output between those of a stdout exporter."""

    def __init__(self, stream: ByteStream) -> None:
        self._source = stream.source
        self._splitter = framing.JsonDocumentSplitter(stream)
        self._detector: JsonFormatDetector | None = None
        self._current_format = ""
        self._detected_formats: set[str] = set()
        self._first_skip_error: InputError | None = None  # Raised unless the file is the output of a stdout exporter.
        self._skipped_line_count = 0

    def read_records(self, format_names: set[str]) -> Iterator[Record]:
        document = b""
        try:
            for document in self._splitter:
                self._current_format = ""
                try:
                    records = self._decode_document(document) if self._splitter.is_json else None
                except msgspec.DecodeError:
                    document = self._splitter.rescan_document()
                    records = self._decode_document(framing.repair_json(document))
                if records is None:
                    self._skip_document(document)
                    continue
                for record in records:
                    if isinstance(record, Truncation):
                        record.description = f"{self._source} {record.description}"
                    yield record
                self._detected_formats.add(self._current_format)
                self._skipped_line_count = 0
        except RecursionError:
            problem = f"{self._location} is nested too deeply: the limit is {framing.MAX_JSON_DEPTH} levels."
            raise InputError(problem, "check the program that wrote it") from None
        except ValueError as error:
            is_truncated = self._splitter.is_json and framing.is_truncated_json(document)
            if not (is_truncated and self._detected_formats):
                raise self._build_decode_error(document, error, is_truncated) from None
            yield Truncation(f"{self._source} is cut off in line {self._splitter.line_number}")
        self._validate_file()
        format_names |= self._detected_formats
        if self._detector:
            yield from self._detector.flush_records()

    @property
    def _location(self) -> str:
        return f"{self._source}, line {self._splitter.line_number},"

    def _decode_document(self, document: bytes) -> Iterator[Record] | None:
        """Return the records of `document`, or None if its format is unknown."""
        if _match_otlp_start(document):
            self._current_format = OTLP_JSON_FORMAT_NAME
            if (records := decode_json_request(document)) is not None:
                return records
        if self._detector is None:
            # OTLP needs none of these decoders, and `__lazy_modules__` has no effect before Python 3.15.
            from otel_agent_diff.formats.json_formats import JsonFormatDetector

            self._detector = JsonFormatDetector()
        self._current_format, records = self._detector.decode_document(document)
        return records

    def _skip_document(self, document: bytes) -> None:
        """Skip `document` as program output, or raise InputError if it may be a corrupt record."""
        if has_exported_spans(document) or re.search(_NUL_OR_CONFLICT_MARKER, document):
            raise self._build_unknown_format_error(document)
        if self._first_skip_error is None:
            self._first_skip_error = self._build_unknown_format_error(document)
        self._skipped_line_count += 1
        if self._skipped_line_count > MAX_SKIPPED_LINES:
            problem = f"{self._source} exceeds the limit of {MAX_SKIPPED_LINES:,} lines in a row without trace data."
            raise self._build_error(document, problem, "export the trace to a separate file")

    def _validate_file(self) -> None:
        """Raise InputError if no document was decoded, or if lines were skipped in a format that allows none."""
        if not self._detected_formats:
            empty_error = NotATraceError(
                f"{self._source} is empty.", "check that the exporter was flushed or shut down before the program ended"
            )
            empty_error.is_well_formed = True
            raise self._first_skip_error or empty_error
        if self._first_skip_error and not self._detected_formats <= {OTLP_JSON_FORMAT_NAME, CONSOLE_FORMAT_NAME}:
            raise InputError(self._first_skip_error.problem, _REMOVE_LINE_HINT)

    def _build_unknown_format_error(self, document: bytes) -> InputError:
        if self._splitter.is_json:
            cause = "is JSON, but not a trace or a run card"
        elif document.startswith(b"<<<<<<< "):
            return InputError(f"{self._location} contains a merge conflict.", "keep one version of the entire file")
        else:
            cause = "is not text" if b"\0" in document else "is not JSON"
        hint = _REMOVE_LINE_HINT if self._detected_formats else SUPPORTED_FORMATS_HINT
        error = self._build_error(document, f"{self._location} {cause}.", hint)
        if isinstance(error, NotATraceError):
            error.is_well_formed = self._splitter.is_json
        return error

    def _build_decode_error(self, document: bytes, error: ValueError, is_truncated: bool) -> InputError:
        if is_truncated:
            line_number = self._splitter.line_number
            problem = f"{self._source} is cut off: the JSON document that starts on line {line_number} has no end."
            return self._build_error(document, problem, REEXPORT_HINT)
        if isinstance(error, UnicodeError):
            return self._build_error(document, f"{self._location} is not text in UTF-8 or UTF-16.", "save it as UTF-8")
        if syntax_error := framing.find_syntax_error(framing.repair_json(document)):
            return self._build_error(document, f"{self._location} is not JSON: {syntax_error}.", _REMOVE_LINE_HINT)
        problem = f"{self._location} is not valid {self._current_format}: {error}."
        return InputError(problem, "export it again, and do not edit it")

    def _build_error(self, document: bytes, problem: str, hint: str) -> InputError:
        """Build a NotATraceError, or an InputError if `document` or an earlier one resembles a trace."""
        is_trace = self._detected_formats or has_exported_spans(document) or re.search(_TRACE_KEYS, document)
        return (InputError if is_trace else NotATraceError)(problem, hint)
