"""Convert exceptions to JSON and back, so that `except` clauses and `str` treat them as they did the original."""

import sys
from contextlib import suppress
from typing import Any

import msgspec

from otel_agent_diff.replay.tools.python_values import (
    UnsupportedValueError,
    ValueDecoder,
    ValueEncoder,
    find_loaded_class,
    format_class_name,
)

# Attributes of built-in exceptions that are in neither `args` nor `__dict__`.
_BUILTIN_ATTRIBUTES = ("errno", "strerror", "filename", "filename2", "code", "name")


class RecordedError(msgspec.Struct, omit_defaults=True):
    """An exception. One from a trace or an override has only `type` and `message`."""

    type: str = "Exception"
    message: str = ""
    classes: list[str] = []  # Its class and the bases of that, most specific first.
    attributes: dict[str, Any] = {}  # Those that have a JSON form, with `args`.
    types: dict[str, str] = {}
    members: list["RecordedError"] = []  # Of an exception group.
    duration: float | None = None  # Of a call that was cancelled, in seconds.


def encode_exception(error: BaseException) -> RecordedError:
    attributes = {name: value for name in _BUILTIN_ATTRIBUTES if (value := getattr(error, name, None)) is not None}
    attributes |= vars(error) | {"args": error.args}
    if _is_validation_error(type(error)):
        attributes = {"title": error.title, "errors": error.errors(include_url=False)}  # type: ignore[attr-defined]
        for details in attributes["errors"]:
            if "error" in details.get("ctx", ()):
                details["ctx"]["error"] = str(details["ctx"]["error"])
    classes = [format_class_name(cls) for cls in type(error).__mro__ if issubclass(cls, BaseException)]
    recorded = RecordedError(type(error).__name__, str(error).encode(errors="replace").decode(), classes[:-1])
    for name, value in attributes.items():
        encoder = ValueEncoder()
        with suppress(UnsupportedValueError):
            if "header" not in name.lower():  # Errors of HTTP clients hold them, and a recording must not.
                recorded.attributes[name] = encoder.encode_value(value, f"/{name}")
                recorded.types |= encoder.types
    if isinstance(error, BaseExceptionGroup):
        recorded.attributes = {"message": error.message}
        recorded.members = [encode_exception(member) for member in error.exceptions]
    return recorded


def decode_exception(recorded: RecordedError) -> BaseException:
    """Rebuild the exception. If its class is not loaded, derive one of the same name from its nearest loaded base."""
    attributes: dict[str, Any] = {"args": (recorded.message,)}
    decoder = ValueDecoder(recorded.types)
    for name, data in recorded.attributes.items():
        with suppress(UnsupportedValueError):
            attributes[name] = decoder.decode_value(data, f"/{name}")
    for class_name in recorded.classes or [f"builtins:{recorded.type}"]:
        if cls := find_loaded_class(class_name, BaseException):
            with suppress(TypeError, ValueError, KeyError):  # The class is final, or needs arguments that were lost.
                return _build_exception(cls, recorded, attributes)
    return _build_exception(Exception, recorded, attributes)


def _build_exception(cls: type[Any], recorded: RecordedError, attributes: dict[str, Any]) -> BaseException:
    if _is_validation_error(cls):
        validation_error: BaseException = cls.from_exception_data(attributes["title"], attributes["errors"])
        if str(validation_error) != recorded.message:
            raise ValueError(recorded.type)
        return validation_error
    if issubclass(cls, BaseExceptionGroup):
        members = [decode_exception(member) for member in recorded.members]
        return BaseExceptionGroup.__new__(cls, attributes["message"], members)
    if cls.__name__ == recorded.type:
        error = _create_instance(cls, attributes)
        with suppress(Exception):  # `__str__` may need an attribute that has no JSON form.
            if str(error) == recorded.message:
                return error
    namespace = {"__module__": cls.__module__, "__str__": lambda _: recorded.message}
    return _create_instance(type(recorded.type.rpartition(".")[2], (cls,), namespace), attributes)


def _create_instance(cls: type[BaseException], attributes: dict[str, Any]) -> BaseException:
    error = cls.__new__(cls)  # The parameters of `__init__` are unknown.
    for name, value in attributes.items():
        with suppress(AttributeError, TypeError):  # A read-only property.
            object.__setattr__(error, name, value)
    return error


def _is_validation_error(cls: type) -> bool:
    return cls is getattr(sys.modules.get("pydantic_core"), "ValidationError", None)
