"""Serve a session to other processes: `@replayable` functions in a child, and the MCP wrapper."""

import secrets
from collections.abc import Mapping

import msgspec
from starlette.requests import Request as HttpRequest
from starlette.responses import Response as HttpResponse
from starlette.routing import Route

from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.replay.async_requests import handle_request_async
from otel_agent_diff.replay.remote_session import EXCHANGE_HEADER, SESSION_PATH, Decision
from otel_agent_diff.replay.session import LiveExchange, Session

_open_exchanges: dict[str, LiveExchange] = {}  # By a random id, so sessions can share it.


def is_covered_request(headers: Mapping[str, str]) -> bool:
    """Return whether a `@replayable` function that a session let run made the request with these `headers`."""
    return headers.get(EXCHANGE_HEADER) in _open_exchanges


def build_session_routes(session: Session) -> list[Route]:
    """Build the routes that a `RemoteSession` calls."""

    async def handle_request(http_request: HttpRequest) -> HttpResponse:
        request = msgspec.msgpack.decode(await http_request.body(), type=Request)
        may_wait = "wait" in http_request.query_params
        outcome = await handle_request_async(session, request) if may_wait else session.try_handle_request(request)
        if outcome is None or isinstance(outcome, Response):
            decision = Decision(response=outcome)
        else:
            decision = Decision(exchange_id=secrets.token_hex(16))
            _open_exchanges[decision.exchange_id] = outcome
        return HttpResponse(msgspec.msgpack.encode(decision))

    async def finish_exchange(http_request: HttpRequest) -> HttpResponse:
        response = msgspec.msgpack.decode(await http_request.body(), type=Response)
        exchange = _open_exchanges.pop(http_request.path_params["exchange_id"], None)
        if exchange is None:
            return HttpResponse(status_code=404)
        exchange.finish(response)
        return HttpResponse()

    async def register_tools(http_request: HttpRequest) -> HttpResponse:
        session.register_replayable_tools(msgspec.msgpack.decode(await http_request.body(), type=list[str]))
        return HttpResponse()

    return [
        Route(f"{SESSION_PATH}/requests", handle_request, methods=["POST"]),
        Route(f"{SESSION_PATH}/exchanges/{{exchange_id}}", finish_exchange, methods=["POST"]),
        Route(f"{SESSION_PATH}/tools", register_tools, methods=["POST"]),
    ]
