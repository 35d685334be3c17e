"""Open a WebSocket to a provider. Only a live WebSocket request imports this module."""

from typing import override

from websockets.asyncio.client import connect


class DirectConnect(connect):
    @override
    def process_redirect(self, exc: Exception) -> Exception:
        """Follow no redirect, because it could send the credentials to another host."""
        return exc
