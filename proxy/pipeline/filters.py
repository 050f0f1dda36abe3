"""What an answer passes through on its way to the caller."""

from time import monotonic
from typing import Protocol

from proxy.dialects.reading import Event
from proxy.pipeline.context import Call, Context
from proxy.pipeline.stored import remember


class Filter(Protocol):
    def frame(self, raw: bytes, data: bytes) -> bytes:
        """Take one frame of a stream, and return the bytes to pass on."""

    def whole(self, body: bytes) -> bytes:
        """Take an answer that is not streamed, and return the bytes to pass on."""


class Meter:
    def __init__(self, ctx: Context, call: Call) -> None:
        self._ctx = ctx
        self._call = call

    def frame(self, raw: bytes, data: bytes) -> bytes:
        if not data:
            return raw
        ctx, call = self._ctx, self._call
        event = call.reading.event(data)
        if ctx.first_token_at is None and call.reading.pieces:
            ctx.first_token_at = monotonic()
        if not call.remembered:  # before the caller learns the id, and can ask for it
            remember(ctx, call)
        if event is Event.CLOSING:
            call.closing = True
        return b"" if event is Event.USAGE_ONLY and call.hides_usage else raw

    def whole(self, body: bytes) -> bytes:
        self._call.reading.whole(body)
        remember(self._ctx, self._call)
        return body


def filters_for(ctx: Context, call: Call) -> list[Filter]:
    return [Meter(ctx, call)]
