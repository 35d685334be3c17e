import collections
import dataclasses
import datetime
import enum
import ipaddress
import json
import random
import subprocess
import sys
import types
import typing
import uuid
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

from otel_agent_diff.replay.tools.python_exceptions import RecordedError, decode_exception, encode_exception
from otel_agent_diff.replay.tools.python_values import (
    UnsupportedValueError,
    ValueDecoder,
    ValueEncoder,
    convert_to_annotation,
    list_annotated_classes,
)


class Status(enum.StrEnum):
    OPEN = "open"


class Shape(enum.Enum):
    SQUARE = (1, 1)
    CUSTOM = {"sides": 5}  # noqa: RUF012


class Point(typing.NamedTuple):
    x: int
    y: float


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    price: Decimal
    count: int = 1

    def __post_init__(self):
        object.__setattr__(self, "count", self.count * 2)


class Refund(pydantic.BaseModel, extra="allow"):
    refund_id: uuid.UUID = pydantic.Field(alias="refundId")
    created_at: datetime.datetime
    status: Status = Status.OPEN
    lines: tuple[Line, ...] = ()
    receipt: pydantic.HttpUrl | None = None


class Page[T](pydantic.BaseModel):
    items: list[T]


class Receipt(msgspec.Struct):
    number: int


class PlainResult:
    def __init__(self, total):
        self.total = total

    def __repr__(self):
        return f"PlainResult({self.total!r})"


class QuotaError(RuntimeError):
    def __init__(self, *, limit, connection=None):
        super().__init__(f"over {limit}")
        self.limit, self.connection, self.headers = limit, connection, {"authorization": "placeholder"}


class OpaqueError(Exception):
    def __init__(self):
        self.connection = object()

    def __str__(self):
        return type(self.connection).__name__


REFUND = Refund(refundId=uuid.UUID(int=7), created_at="2031-03-02T10:00:00Z", receipt="https://a.test/1", note=(1,))
HASHABLE_VALUES = [
    *(None, True, 1, 2.0, -0.0, 10**30, float("inf"), 1j, "", "é/~0", "\udc80", b"\xff", range(3)),
    *(Decimal("1.10"), uuid.UUID(int=1), Path("a/b"), ipaddress.ip_address("127.0.0.1"), Status.OPEN),
    *(Shape.SQUARE, Shape.CUSTOM, Point(1, 2), Line(Decimal(3)), (), (1, (2,)), frozenset("abcdef")),
    *(datetime.date(2031, 1, 2), datetime.time(1, 2), datetime.timedelta(-1, 2, 3), datetime.datetime(2031, 1, 2)),
    datetime.datetime(2031, 1, 2, tzinfo=datetime.UTC),
    datetime.datetime(2031, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    datetime.datetime(2031, 1, 2, tzinfo=datetime.timezone(datetime.timedelta(hours=1), "CET")),
]
VALUES = [
    *HASHABLE_VALUES,
    *(float("nan"), REFUND, Page[Refund](items=[REFUND]), pydantic.RootModel[list[int]]([1]), Receipt(1)),
    *(collections.Counter("aab"), collections.defaultdict(list, a=[1]), collections.OrderedDict(b=1, a=2)),
    *(collections.deque([1]), types.SimpleNamespace(a=(1,)), set(), {"": {"": (1,)}}, {1: "a", "1": "b"}),
]


def restore_value(value, annotation=typing.Any):
    classes = list_annotated_classes(annotation)
    encoder = ValueEncoder(classes)
    text = json.dumps([encoder.encode_value(value), encoder.types], allow_nan=False, ensure_ascii=False).encode()
    data, value_types = json.loads(text)
    return ValueDecoder(value_types, classes).decode_value(data)


def restore_exception(error):
    return decode_exception(msgspec.json.decode(msgspec.json.encode(encode_exception(error)), type=RecordedError))


def generate_value(generator, depth):
    if depth == 0:
        return generator.choice(VALUES)
    items = [generate_value(generator, generator.randrange(depth)) for _ in range(generator.randrange(4))]
    keys = generator.sample(generator.choice([HASHABLE_VALUES, ["", "/", "~", "0", "a"]]), len(items))
    return generator.choice([items, tuple(items), dict(zip(keys, items, strict=True)), set(keys)])


def capture_exception(function):
    with pytest.raises(Exception) as caught:
        function()
    return caught.value


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_value_keeps_its_text(value):
    restored = restore_value(value)
    assert (repr(restored), str(restored)) == (repr(value), str(value))
    assert isinstance(restored, type(value))


def test_random_values_keep_their_text():
    generator = random.Random(1)
    for _ in range(1_000):
        value = generate_value(generator, 4)
        assert repr(restore_value(restore_value(value))) == repr(value)


def test_model_keeps_its_unset_fields():
    restored = restore_value(REFUND)
    assert restored == REFUND
    assert restored.model_dump_json(exclude_unset=True) == REFUND.model_dump_json(exclude_unset=True)


def test_plain_class_needs_an_annotation():
    assert repr(restore_value([PlainResult((1,))], list[PlainResult] | None)) == "[PlainResult((1,))]"
    with pytest.raises(UnsupportedValueError, match="PlainResult at /0"):
        restore_value([PlainResult(1)])


def test_cycle_is_refused():
    items = []
    items.append(items)
    with pytest.raises(UnsupportedValueError, match="100 levels"):
        restore_value(items)


@pytest.mark.parametrize("name", ["this:Zen", "subprocess:Popen", "os:system"])
def test_recording_names_only_loaded_data_classes(name):
    with pytest.raises(UnsupportedValueError, match="not a loaded data class"):
        ValueDecoder({"": f"class {name}"}).decode_value({})
    assert "this" not in sys.modules


def test_value_without_types_follows_the_annotation():
    assert convert_to_annotation(REFUND.model_dump(mode="json", by_alias=True), Refund).refund_id == REFUND.refund_id
    assert convert_to_annotation(["2031-01-02", 1], tuple[datetime.date, int]) == (datetime.date(2031, 1, 2), 1)
    assert convert_to_annotation("status='open'", Refund) == "status='open'"


@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        FileNotFoundError(2, "No such file", "a.txt"),
        SystemExit(3),
        QuotaError(limit=(1, 2), connection=object()),
        OpaqueError(),
        subprocess.CalledProcessError(1, ["a"]),
        ExceptionGroup("two", [ValueError(1), KeyError("b")]),
        capture_exception(lambda: json.loads("{")),
        capture_exception(lambda: b"\xff".decode()),
        capture_exception(lambda: Refund(refundId="a")),
    ],
    ids=lambda error: type(error).__name__,
)
def test_exception_keeps_its_type_and_text(error):
    restored = restore_exception(error)
    assert isinstance(restored, type(error))
    assert (str(restored), repr(restored)) == (str(error), repr(error))


def test_exception_keeps_attributes_but_no_headers():
    assert vars(restore_exception(QuotaError(limit=(1, 2)))) == {"limit": (1, 2), "connection": None}


def test_unloaded_exception_derives_from_its_loaded_base():
    error = decode_exception(RecordedError("ZenError", "no", ["this:ZenError", "builtins:LookupError"]))
    assert (type(error).__name__, str(error), isinstance(error, LookupError)) == ("ZenError", "no", True)
    assert "this" not in sys.modules
