"""Dropping connections whose client keeps the server waiting.

Uvicorn times only the silence after a reply. Its limit on a shutdown cancels requests, even a look that is
being measured, so that will not do either.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

_LEAST_BYTES_A_SECOND = 1024
_SECONDS_AT_A_STOP = 5.0


def impatient(timeout: float, stopping: Callable[[], bool]) -> type[asyncio.Protocol]:
    """Uvicorn's protocol, but a client may fall only `timeout` seconds behind, or a few at a stop."""
    tick = min(timeout / 4, 1.0)

    class Impatient(H11Protocol):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            self._seconds_left, self._unsent = timeout, 0

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._watch = self.loop.call_later(tick, self._look_in)
            if stopping():  # a TLS handshake that ended late
                transport.abort()

        def connection_lost(self, exc: Exception | None) -> None:
            self._watch.cancel()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            self._earn(len(data))
            super().data_received(data)

        def on_response_complete(self) -> None:
            self._seconds_left = timeout
            super().on_response_complete()

        def _earn(self, size: int) -> None:
            """Bytes buy time by their number, or one now and then would hold a connection for ever."""
            if size > 0 and not stopping():
                self._seconds_left = min(self._seconds_left + size / _LEAST_BYTES_A_SECOND, timeout)

        def _waits_for_client(self) -> bool:
            if self._unsent or self.transport.is_closing():
                return True
            if self.cycle is None or self.cycle.response_complete:
                return self.timeout_keep_alive_task is None
            return self.cycle.more_body and not self.flow.read_paused

        def _look_in(self) -> None:
            """Time is counted in ticks, so that none passes while a look keeps the server silent."""
            before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
            self._earn(before - self._unsent)
            if stopping():
                self._seconds_left = min(self._seconds_left, _SECONDS_AT_A_STOP)
            if self._waits_for_client():
                self._seconds_left -= tick
            if self._seconds_left < 0:
                self.transport.abort()  # `close` would wait for the client to read
            else:
                self._watch = self.loop.call_later(tick, self._look_in)

    return Impatient
