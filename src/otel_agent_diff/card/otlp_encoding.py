"""Encode a card as attributes of spans or log records, and decode it: its file, gzipped, in base64 chunks."""

__lazy_modules__ = ["binascii", "zlib", "otel_agent_diff.decompression"]

import zlib
from binascii import a2b_base64, b2a_base64

import msgspec

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.serialization import decode_card, encode_card
from otel_agent_diff.decompression import GZIP_WBITS, Decompressor, SizeLimitError
from otel_agent_diff.errors import InputError
from otel_agent_diff.telemetry import LogRecord, Span

SEAL_ATTRIBUTE = "otel_agent_diff.card.seal"  # Identifies a span or log record as a card record.
RUN_ID_ATTRIBUTE = "otel_agent_diff.run.id"
DATA_ATTRIBUTE = "otel_agent_diff.card.data"
CHUNK_INDEX_ATTRIBUTE = "otel_agent_diff.card.part"
CHUNK_COUNT_ATTRIBUTE = "otel_agent_diff.card.parts"

MAX_CHUNK_LENGTH = 512 * 1024  # A Collector accepts 4 MiB over gRPC, and Kafka about 1 MB.
MAX_CARD_BYTES = 512 * 1024 * 1024


def encode_card_attributes(card: RunCard) -> list[dict[str, str | int]]:
    """Return the attributes of each record that is needed to transport the sealed `card`."""
    data = encode_card(card)
    if len(data) > MAX_CARD_BYTES:
        raise ValueError(
            f"the card of run {card.run_id} has {len(data):,} bytes, over the limit of {MAX_CARD_BYTES >> 20} MiB; "
            "choose a lower content level"
        )
    encoded = b2a_base64(zlib.compress(data, wbits=GZIP_WBITS), newline=False).decode()
    chunks = [encoded[start : start + MAX_CHUNK_LENGTH] for start in range(0, len(encoded), MAX_CHUNK_LENGTH)]
    return [
        {
            RUN_ID_ATTRIBUTE: card.run_id,
            SEAL_ATTRIBUTE: card.seal or "",
            CHUNK_INDEX_ATTRIBUTE: index,
            CHUNK_COUNT_ATTRIBUTE: len(chunks),
            DATA_ATTRIBUTE: chunk,
        }
        for index, chunk in enumerate(chunks)
    ]


class _CardChunks(msgspec.Struct):
    """Hold the chunks of one card. Numbers are strings, because some pipelines convert them."""

    run_id: str
    source: str
    expected_count: str
    by_index: dict[str, str] = {}


class CardReassembler(msgspec.Struct):
    """Collect the chunks of cards, which may arrive twice, in any order and in several files."""

    _chunks_by_seal: dict[str, _CardChunks] = {}

    def add_record(self, record: Span | LogRecord, source: str) -> None:
        attributes = record.attributes
        if DATA_ATTRIBUTE not in attributes:  # A pipeline may strip the card and keep the summary.
            return
        run_id = str(attributes.get(RUN_ID_ATTRIBUTE, record.metadata.trace_id))
        new_chunks = _CardChunks(run_id, source, str(attributes.get(CHUNK_COUNT_ATTRIBUTE)))
        by_index = self._chunks_by_seal.setdefault(str(attributes[SEAL_ATTRIBUTE]), new_chunks).by_index
        index = str(attributes.get(CHUNK_INDEX_ATTRIBUTE))
        by_index[index] = max(by_index.get(index, ""), str(attributes[DATA_ATTRIBUTE]), key=len)

    def decode_cards(self) -> tuple[list[RunCard], dict[str, str]]:
        """Return the verified cards in order of arrival, and the error of each run id whose last card is damaged."""
        cards = []
        error_by_run_id: dict[str, str] = {}
        for chunks in self._chunks_by_seal.values():
            card_name, chunk_count = f"the card of run {chunks.run_id[:8]} in {chunks.source}", len(chunks.by_index)
            if str(chunk_count) != chunks.expected_count:
                error_by_run_id[chunks.run_id] = f"{card_name} has {chunk_count} of its {chunks.expected_count} parts"
            elif (data := _decompress_chunks(chunks, card_name)) is None:
                error_by_run_id[chunks.run_id] = f"{card_name} was truncated or modified in transit"
            else:
                cards.append(decode_card(data, card_name))
                error_by_run_id.pop(chunks.run_id, None)
        return cards, error_by_run_id


def _decompress_chunks(chunks: _CardChunks, card_name: str) -> bytes | None:
    """Return the card file in `chunks`, or None if they are corrupt or truncated."""
    decompressor = Decompressor("gzip", MAX_CARD_BYTES)
    try:
        encoded = "".join(chunks.by_index[str(index)] for index in range(len(chunks.by_index)))
        data = b"".join(decompressor.decompress(a2b_base64(encoded)))
    except (KeyError, ValueError):
        return None
    except SizeLimitError:
        raise InputError(
            f"{card_name} is over {MAX_CARD_BYTES >> 20} MiB.", "no exporter writes so large a card; check its source"
        ) from None
    return data if decompressor.is_complete else None
