"""Read the signature of a `@replayable` function, and select the arguments that identify a call."""

import inspect
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _SIGNATURE_OPTIONS: dict[str, Any] = {"annotation_format": Format.FORWARDREF}
else:
    _SIGNATURE_OPTIONS: dict[str, Any] = {}

# What frameworks pass to a tool besides the model's arguments, by top-level package. Subclasses count too.
_CONTEXT_CLASSES = {
    "agent_framework": {"FunctionInvocationContext"},
    "agents": {"RunContextWrapper"},
    "agno": {"Agent", "Team", "RunContext"},
    "autogen_core": {"CancellationToken"},
    "fastmcp": {"Context"},
    "google": {"ToolContext", "ReadonlyContext"},
    "langchain_core": {"RunnableConfig", "InjectedToolArg", "BaseCallbackManager", "BaseRunManager"},
    "langgraph": {"ToolRuntime", "Runtime", "BaseStore"},
    "livekit": {"RunContext"},
    "mcp": {"Context"},
    "pydantic_ai": {"RunContext"},
    "strands": {"ToolContext", "Agent"},
    "workflows": {"Context"},
}


class FunctionSignature:
    def __init__(self, function: Callable[..., Any], ignored_names: frozenset[str]) -> None:
        try:
            self._signature = inspect.signature(function, **_SIGNATURE_OPTIONS)
        except ValueError:  # Some built-in functions have none.
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        parameters = self._signature.parameters
        self.return_annotation = _resolve_annotation(self._signature.return_annotation, function)
        self.annotations = {name: _resolve_annotation(item.annotation, function) for name, item in parameters.items()}
        self._ignored_names = {
            *ignored_names,
            *({"self", "cls"} & set(list(parameters)[:1])),
            *(name for name, annotation in self.annotations.items() if _is_context_annotation(annotation)),
        }

    def select_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the matched arguments by name. Raise `TypeError`, as the call would, if they do not fit."""
        arguments: dict[str, Any] = {}
        for name, value in self._signature.bind(*args, **kwargs).arguments.items():
            is_variadic = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            # A keyword may have the name of a positional-only parameter or of `*args`.
            items = value.items() if is_variadic else [(name, value)]
            arguments |= {f"**{key}" if key in arguments else key: item for key, item in items}
        return {
            name: value
            for name, value in arguments.items()
            if name not in self._ignored_names and not _is_context_class(type(value))
        }


def _resolve_annotation(annotation: Any, function: Callable[..., Any]) -> Any:
    """Evaluate one annotation, so that a name that exists only for type checkers does not affect the others."""
    if annotation is not inspect.Signature.empty:
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        holder = SimpleNamespace(__annotations__={"value": annotation})
        with suppress(NameError, TypeError, AttributeError, SyntaxError):
            return typing.get_type_hints(holder, namespace, include_extras=True)["value"]
    return Any


def _is_context_annotation(annotation: Any) -> bool:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated or type(None) in members:
        return any(map(_is_context_annotation, members))
    candidate = origin or annotation
    return _is_context_class(candidate if isinstance(candidate, type) else type(candidate))


def _is_context_class(cls: type) -> bool:
    return any(base.__name__ in _CONTEXT_CLASSES.get(base.__module__.partition(".")[0], ()) for base in cls.__mro__)
