"""Convert Python values to plain JSON and back, so that `str` of the value is unchanged.

The JSON is what a reviewer expects to read. The types that it loses are kept beside it, by JSON pointer. A recording
can name only a class that the process has already loaded, and only one that holds data: nothing is imported.
"""

import dataclasses
import enum
import math
import sys
import typing
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import msgspec

from otel_agent_diff.replay.tools.python_scalars import decode_scalar, encode_scalar

MAX_DEPTH = 100

_CLASS_PREFIX = "class "
_SEQUENCES: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "deque": deque,
    "set": lambda items: _build_set(set, items),
    "frozenset": lambda items: _build_set(frozenset, items),
}
_MAPPINGS: dict[str, Callable[[dict[Any, Any]], Any]] = {
    "dict": dict,
    "OrderedDict": OrderedDict,
    "Counter": Counter,
    "SimpleNamespace": lambda fields: SimpleNamespace(**fields),
    **{f"defaultdict {item.__name__}": partial(defaultdict, item) for item in (list, dict, set, int, float, str)},
}


class UnsupportedValueError(Exception):
    """A value has no JSON form, or its JSON form cannot be restored. The message says which and why."""


class ValueEncoder:
    """Encodes values, and collects their types in `types`. `annotated_classes` may be plain classes too."""

    def __init__(self, annotated_classes: Iterable[type] = (), *, is_canonical: bool = False) -> None:
        self.types: dict[str, str] = {}
        self._annotated_classes = set(annotated_classes)
        self._is_canonical = is_canonical  # The order of a set varies between processes, so arguments sort it.

    def encode_value(self, value: Any, pointer: str = "", depth: int = 0) -> Any:
        value_type = type(value)
        if value is None or value_type in (bool, int) or _is_json_text(value):
            return value
        if value_type is float and math.isfinite(value):
            return value
        if depth >= MAX_DEPTH:
            raise UnsupportedValueError(f"it contains itself, or is nested more than {MAX_DEPTH} levels deep")
        if scalar := encode_scalar(value):
            data, self.types[pointer] = scalar
            return data
        value_type = getattr(value_type, "_restored_base", value_type)
        if value_type in (list, tuple, deque, set, frozenset):
            if self._is_canonical and value_type in (set, frozenset):
                value = sorted(value, key=repr)
            if value_type is not list:
                self.types[pointer] = value_type.__name__
            return [self.encode_value(item, f"{pointer}/{index}", depth + 1) for index, item in enumerate(value)]
        type_name, content = self._unwrap_value(value, pointer)
        if not isinstance(content, dict):
            data = self.encode_value(content, f"{pointer}/", depth + 1)
        elif all(map(_is_json_text, content)):
            data = {key: self.encode_value(item, _join_key(pointer, key), depth + 1) for key, item in content.items()}
        else:
            data = self.encode_value([list(pair) for pair in content.items()], f"{pointer}/", depth + 1)
        if type_name != "dict" or isinstance(data, list):
            self.types[pointer] = type_name
        return data

    def list_class_names(self) -> list[str]:
        """List the classes of the encoded objects, without their modules."""
        return [name.partition(":")[2] for name in self.types.values() if name.startswith(_CLASS_PREFIX)]

    def _unwrap_value(self, value: Any, pointer: str) -> tuple[str, Any]:
        value_type = type(value)
        if value_type in (dict, OrderedDict, Counter):
            return value_type.__name__, value
        if value_type is SimpleNamespace:
            return value_type.__name__, vars(value)
        if value_type is defaultdict:
            name = f"defaultdict {getattr(value.default_factory, '__name__', '')}"
            return name if name in _MAPPINGS else "dict", value
        if not _is_data_class(value_type, self._annotated_classes):
            raise UnsupportedValueError(f"it holds a {value_type.__qualname__}{f' at {pointer}' if pointer else ''}")
        if _is_pydantic_model(value_type) and (unset := value_type.model_fields.keys() - value.model_fields_set):
            self.types[f"{pointer}~unset"] = " ".join(sorted(unset))  # For `model_dump(exclude_unset=True)`.
        return _CLASS_PREFIX + format_class_name(value_type), _read_content(value)


class ValueDecoder:
    """Decodes the output of `ValueEncoder`."""

    def __init__(self, types: dict[str, str], annotated_classes: Iterable[type] = ()) -> None:
        self._types = types
        self._annotated_classes = list(annotated_classes)
        self._classes: dict[str, type] = {}

    def decode_value(self, data: Any, pointer: str = "") -> Any:
        if not self._types:
            return data
        type_name = self._types.get(pointer)
        if type_name is None or type_name in _SEQUENCES:
            content = self._decode_items(data, pointer)
            return _SEQUENCES[type_name](content) if type_name else content
        if type_name not in _MAPPINGS and not type_name.startswith(_CLASS_PREFIX):
            return decode_scalar(data, type_name)
        content = (
            self.decode_value(data, f"{pointer}/") if type(data) is not dict else self._decode_items(data, pointer)
        )
        if type_name in _MAPPINGS:
            return _MAPPINGS[type_name](dict(content))
        unset_fields = self._types.get(f"{pointer}~unset", "").split()
        return _build_object(self._find_class(type_name.removeprefix(_CLASS_PREFIX)), content, unset_fields)

    def _decode_items(self, data: Any, pointer: str) -> Any:
        if isinstance(data, list):
            return [self.decode_value(item, f"{pointer}/{index}") for index, item in enumerate(data)]
        if isinstance(data, dict):
            return {key: self.decode_value(item, _join_key(pointer, key)) for key, item in data.items()}
        return data

    def _find_class(self, name: str) -> type:
        if name not in self._classes:
            candidates = [item for item in self._annotated_classes if item.__qualname__ == name.partition(":")[2]]
            # A script's classes move to another module when a test imports it, so the module only breaks ties.
            candidates.sort(key=lambda item: format_class_name(item) != name)
            found = candidates[0] if candidates else find_loaded_class(name, object)
            if found is None or not _is_data_class(found, self._annotated_classes):
                raise UnsupportedValueError(f"{name} is not in the return annotation, and is not a loaded data class")
            self._classes[name] = found
        return self._classes[name]


def format_class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def find_loaded_class[T](name: str, base: type[T]) -> type[T] | None:
    """Return the subclass of `base` that `format_class_name` calls `name`, if the process has defined it."""
    module_name, _, qualified_name = name.partition(":")
    found: Any = sys.modules.get(module_name)
    for part in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # `getattr` could trigger a lazy import.
    if isinstance(found, type) and issubclass(found, base):
        return found
    # A local class, or a parametrized generic one. The latest definition comes first.
    pending, seen = [base], set()
    while pending:
        cls = pending.pop()
        if id(cls) not in seen:
            seen.add(id(cls))
            if cls.__qualname__ == qualified_name and cls.__module__ == module_name:
                return cls
            pending += type.__subclasses__(cls)
    return None


def list_annotated_classes(annotation: Any) -> list[type]:
    """List the classes in `annotation`, and in the annotations of their fields."""
    pending, seen = [annotation], {}
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        pending += [typing.get_origin(item), *typing.get_args(item)]
        try:
            if isinstance(item, typing.TypeAliasType):
                pending.append(item.__value__)
            elif isinstance(item, type) and _is_pydantic_model(item):
                pending += [field.annotation for field in item.model_fields.values()]
            elif isinstance(item, type):
                pending += typing.get_type_hints(item).values()
        except (NameError, TypeError, AttributeError):  # A name that exists only for type checkers.
            continue
    return [item for item in seen.values() if isinstance(item, type) and item not in (object, Any)]


def convert_to_annotation(data: Any, annotation: Any) -> Any:
    """Convert `data`, which came from a trace or an override and so has no types. Return it as it is if it cannot."""
    try:
        if any(map(_is_pydantic_model, list_annotated_classes(annotation))):
            return sys.modules["pydantic"].TypeAdapter(annotation).validate_python(data)
        return data if annotation is float else msgspec.convert(data, annotation)
    except (ValueError, TypeError, NameError):
        return data


def _is_json_text(value: Any) -> bool:
    return type(value) is str and (value.isascii() or value.encode(errors="ignore").decode() == value)


def _join_key(pointer: str, key: str) -> str:
    return f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"


def _is_pydantic_model(cls: type) -> typing.TypeGuard[type[Any]]:
    return hasattr(cls, "__pydantic_fields_set__") and hasattr(cls, "model_construct")


def _is_data_class(cls: type[Any], annotated_classes: typing.Collection[type]) -> bool:
    return (
        issubclass(cls, (enum.Enum, msgspec.Struct))
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
        or _is_pydantic_model(cls)
        or dataclasses.is_dataclass(cls)
        or hasattr(cls, "__attrs_attrs__")
        or (cls in annotated_classes and not any("__new__" in vars(base) for base in cls.__mro__[:-1]))
    )


def _read_content(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name if isinstance(value.value, dict) else value.value
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, tuple):
        return dict(zip(value._fields, value, strict=True))  # type: ignore[attr-defined]
    if _is_pydantic_model(type(value)):
        return {name: item for name, item in vars(value).items() if name in type(value).model_fields} | (
            value.model_extra or {}
        )
    state: Any = object.__getstate__(value)
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    return {name: item for name, item in ((attributes or {}) | (slots or {})).items() if name != "__orig_class__"}


def _build_object(cls: type[Any], content: Any, unset_fields: list[str]) -> Any:
    if issubclass(cls, enum.Enum):
        member = cls.__members__.get(content) if isinstance(content, str) else None
        return member if member is not None and isinstance(member.value, dict) else cls(content)
    if issubclass(cls, (msgspec.Struct, tuple)):
        return cls(**content)
    # Validators and `__post_init__` already ran on these values, and need not be idempotent.
    if _is_pydantic_model(cls):
        model = cls.model_construct(_fields_set=content.keys() - unset_fields, **content)
        vars(model).update({name: item for name, item in content.items() if name in cls.model_fields})
        return model
    instance = object.__new__(cls)
    for name, item in content.items():
        object.__setattr__(instance, name, item)
    return instance


def _build_set(base: type[Any], items: list[Any]) -> Any:
    """Build a set that iterates in the order of `items`, although string hashes vary between processes."""
    if list(result := base(items)) == items:
        return result
    indexes = {item: index for index, item in enumerate(items)}

    def iterate_items(self: Any) -> Iterator[Any]:
        return iter(sorted(base.__iter__(self), key=lambda item: indexes.get(item, len(indexes))))

    def format_items(self: Any) -> str:
        text = f"{{{', '.join(map(repr, self))}}}"
        return repr(base()) if not self else text if base is set else f"frozenset({text})"

    members = {"__iter__": iterate_items, "__repr__": format_items, "_restored_base": base}
    return type(base.__name__, (base,), members)(items)
