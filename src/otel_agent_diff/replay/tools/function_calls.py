"""Record or serve one call of a `@replayable` function."""

import asyncio
import json
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import msgspec

from otel_agent_diff.errors import InputError
from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.replay.active_session import cover_requests
from otel_agent_diff.replay.async_requests import handle_request_async
from otel_agent_diff.replay.remote_session import CANCELLED_STATUS, RemoteSession, read_refusal
from otel_agent_diff.replay.session import LiveExchange, Session
from otel_agent_diff.replay.task_path import detach_tasks, get_task_path
from otel_agent_diff.replay.tool_events import CLASS_NAMES_KEY
from otel_agent_diff.replay.tools.covered_requests import follow_covered_requests
from otel_agent_diff.replay.tools.function_signatures import FunctionSignature
from otel_agent_diff.replay.tools.python_exceptions import RecordedError, decode_exception, encode_exception
from otel_agent_diff.replay.tools.python_values import (
    UnsupportedValueError,
    ValueDecoder,
    ValueEncoder,
    convert_to_annotation,
    list_annotated_classes,
)

_CANCELLATION_MARGIN_SECONDS = 5
_RESULT_HINT = "return JSON values, dataclasses or Pydantic models, annotate the return type, and record again"


class _Outcome(msgspec.Struct):
    """The body of a response."""

    result: Any = None
    types: dict[str, str] | None = None  # None if the result is from a trace or an override.
    error: RecordedError | str | None = None


class ReplayableFunction:
    def __init__(self, function: Callable[..., Any], name: str | None, ignored_names: frozenset[str]) -> None:
        self._function = function
        self._name = name or _build_name(function)
        self._signature = FunctionSignature(function, ignored_names)
        self._result_classes = list_annotated_classes(self._signature.return_annotation)

    def call(self, session: Session | RemoteSession, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        request, argument_error = self._build_request(args, kwargs)
        outcome = session.handle_request(request)
        if isinstance(outcome, Response):
            return self._restore_result(outcome)
        with self._record_exception(outcome):
            if argument_error:
                raise argument_error
            result = self._function(*args, **kwargs)
        return self._record_result(outcome, result)

    async def call_async(self, session: Session | RemoteSession, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        request, argument_error = self._build_request(args, kwargs)
        outcome = await handle_request_async(session, request)
        if isinstance(outcome, Response):
            if outcome.status == CANCELLED_STATUS:
                # The caller's timeout, not the function, ended this call, so let it expire again.
                duration = json.loads(outcome.body)["error"].get("duration", 0)
                await anyio.sleep(2 * duration + _CANCELLATION_MARGIN_SECONDS)
            return self._restore_result(outcome)
        with self._record_exception(outcome):
            if argument_error:
                raise argument_error
            result = await self._function(*args, **kwargs)
        return self._record_result(outcome, result)

    def _build_request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Request, InputError | None]:
        """Build the request. An unsupported argument is not raised yet, so that the session still sees the call."""
        body, class_names, argument_error = {}, {}, None
        for name, value in self._signature.select_arguments(args, kwargs).items():
            encoder = ValueEncoder(is_canonical=True)
            try:
                body[name] = encoder.encode_value(value)
            except UnsupportedValueError as error:
                body[name] = f"<unsupported: {error}>"
                argument_error = InputError(
                    f"the argument {name} of {self._name} cannot be recorded: {error}.",
                    f"if it does not identify the call, use @replayable(ignore=[{name!r}])",
                )
            if names := encoder.list_class_names():  # Two classes may have the same fields.
                class_names[name] = names
        if class_names:
            body[CLASS_NAMES_KEY] = class_names
        request = Request(channel="function", endpoint=self._name, body=_encode_json(body), task_path=get_task_path())
        return request, argument_error

    @contextmanager
    def _record_exception(self, exchange: LiveExchange) -> Iterator[None]:
        follow_covered_requests(exchange)
        start_time = time.monotonic()
        try:
            with cover_requests(exchange), detach_tasks():
                yield
        except BaseException as error:
            recorded, status = encode_exception(error), 200
            if isinstance(error, asyncio.CancelledError):
                recorded.duration, status = round(time.monotonic() - start_time, 3), CANCELLED_STATUS
            exchange.finish(Response(status=status, body=_encode_json({"error": msgspec.to_builtins(recorded)})))
            raise

    def _record_result(self, exchange: LiveExchange, result: Any) -> Any:
        encoder = ValueEncoder(self._result_classes)
        try:
            body = _encode_json({"result": encoder.encode_value(result), "types": encoder.types})
        except (UnsupportedValueError, ValueError) as error:
            # The function has run, so its caller gets the result. Only a replay has to fail.
            failure = InputError(f"the result of {self._name} cannot be replayed: {error}.", _RESULT_HINT)
            exchange.finish(Response(body=_encode_json({"error": msgspec.to_builtins(encode_exception(failure))})))
            warnings.warn(str(failure), RuntimeWarning, stacklevel=4)
        else:
            exchange.finish(Response(body=body))
        return result

    def _restore_result(self, response: Response) -> Any:
        if response.status != 200:
            is_cancelled = response.status == CANCELLED_STATUS
            reason = "the recorded call was cancelled, and this one was not" if is_cancelled else read_refusal(response)
            raise InputError(f"{self._name} did not run: {reason}", "see the replay's report, or record again")
        try:
            outcome = msgspec.convert(json.loads(response.body), _Outcome)
            if outcome.error is None and outcome.types is None:
                return convert_to_annotation(outcome.result, self._signature.return_annotation)
            if outcome.error is None:
                return ValueDecoder(outcome.types or {}, self._result_classes).decode_value(outcome.result)
            recorded = RecordedError(message=outcome.error) if isinstance(outcome.error, str) else outcome.error
            exception = decode_exception(recorded)
        except Exception as error:  # Constructors of the user's classes may raise any exception.
            raise InputError(f"the result of {self._name} cannot be restored: {error}.", _RESULT_HINT) from error
        raise exception


def _build_name(function: Callable[..., Any]) -> str:
    """Return `Class.method` or `function`. The module is left out, so that moving a function keeps its recordings."""
    *scopes, _ = getattr(function, "__qualname__", "").rpartition("<locals>.")[2].split(".")
    return ".".join([*scopes[-1:], function.__name__])


def _encode_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
