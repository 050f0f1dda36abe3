"""Passes the answer to the caller as it comes, all but its end."""

from time import monotonic

from aiohttp import HttpVersion11, web

from analytics.money import format_usd
from proxy.dialects.endpoints import Billing
from proxy.dialects.framing import ArrayFramer, EventFramer, Framer
from proxy.dialects.loose import load
from proxy.failures import Failure, caller_gone
from proxy.pipeline.context import Call, Context
from proxy.pipeline.filters import Filter, filters_for
from proxy.policy.holds import budget_headers
from proxy.upstreams.exchange import BREAKS
from proxy.upstreams.headers import mask_headers, to_caller

MAX_METERED_BYTES = 256 * 2**20
"""An answer that is larger passes unread, and is charged by estimate."""
MAX_FRAME_BYTES = 64 * 2**20
"""The same, for one event of a stream."""
_NO_BODY = (204, 304)


async def relay(ctx: Context) -> None:
    ctx.enter("relay")
    call = ctx.calls[-1]
    assert call.answer is not None
    headers = to_caller(call.answer.headers)
    if secret := call.target.upstream.masked_key:
        mask_headers(headers, secret)
    kind = headers.get("content-type", "").lower()
    billing = ctx.endpoint.billing
    ctx.framer = _framer(ctx, call, kind)
    if "content-encoding" in headers or ctx.request.method == "HEAD":
        ctx.framer = None
    elif ctx.framer:
        headers.popall("content-length", None)
    elif call.status >= 400 or billing is Billing.INFERENCE or _may_have_usage(kind, billing):
        if await _gather(ctx, call):
            ctx.response = web.Response(status=call.status, headers=headers)
            return
    elif billing is Billing.FREE or billing is Billing.FETCH:
        headers["x-meterhouse-cost-usd"] = format_usd(0)

    ctx.runs_to_end = False
    ctx.response = web.StreamResponse(status=call.status, headers=headers)
    await begin(ctx, ctx.response)
    if ctx.framer:
        await _pass_frames(ctx, call, ctx.framer, filters_for(ctx, call))
    if ctx.framer is None:
        await pass_bytes(ctx, call)


def _framer(ctx: Context, call: Call, kind: str) -> Framer | None:
    if call.status in _NO_BODY:
        return None
    if kind.startswith("text/event-stream"):
        return EventFramer()
    if not ctx.ask.stream or call.status >= 300:
        return None
    if "json" in kind:
        return ArrayFramer() if ctx.endpoint.stream else None
    # Some servers stream events under text/plain, or under no type at all.
    return EventFramer() if ctx.endpoint.billing is Billing.INFERENCE else None


def _may_have_usage(kind: str, billing: Billing) -> bool:
    return billing is not Billing.FREE and kind.partition(";")[0].strip() == "application/json"


async def _gather(ctx: Context, call: Call) -> bool:
    """Hold the whole answer, so that its cost can go in a header. False if it is too large."""
    chunks, size = [], 0
    while size <= MAX_METERED_BYTES and (chunk := await _read(ctx, call)):
        chunks.append(chunk)
        size += len(chunk)
    ctx.held = b"".join(chunks)
    if size > MAX_METERED_BYTES:
        return False
    for each in filters_for(ctx, call):
        ctx.held = each.whole(ctx.held)
    return True


async def _pass_frames(ctx: Context, call: Call, framer: Framer, filters: list[Filter]) -> None:
    """This loop runs for every chunk, so it does itself what `_read` and `write` would."""
    assert call.answer is not None
    read, connection = call.answer.content.readany, ctx.request.protocol
    is_chunked = ctx.request.version == HttpVersion11
    while True:
        try:
            chunk = await read()
        except BREAKS:
            chunk = await _read(ctx, call)
        if not chunk:
            break
        ctx.heard = monotonic()
        passed = []
        for raw, data in framer.feed(chunk):
            if not call.closing:
                for each in filters:
                    raw = each.frame(raw, data)
            passed.append(raw)
        chunk = b"".join(passed)
        if call.closing or len(framer.pending) > MAX_FRAME_BYTES:
            ctx.held = chunk + framer.pending
            ctx.framer = framer if call.closing else None
            return
        transport = connection.transport
        if transport is None or transport.is_closing() or connection.writing_paused:
            await write(ctx, chunk)
        elif chunk:
            transport.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked else chunk)
    raw, data = framer.finish()
    for each in filters:
        raw = each.frame(raw, data)
    reading = call.reading
    is_torn = data and not call.closing and load(data) is None
    has_ended = call.status >= 300 or reading.error or (reading.finished and not is_torn)
    if not has_ended and (reading.understood or not (raw or call.has_data)):
        raise _broken(call)
    ctx.held = raw


async def pass_bytes(ctx: Context, call: Call) -> None:
    """Pass what is held and all that follows, and hold only the last chunk."""
    assert call.answer is not None
    while not call.answer.content.at_eof():
        chunk, ctx.held = ctx.held, b""
        await write(ctx, chunk)
        ctx.held = await _read(ctx, call)


async def begin(ctx: Context, response: web.StreamResponse) -> None:
    """Add the proxy's own headers, and start the answer."""
    label(ctx, response)
    try:
        await response.prepare(ctx.request)
    except OSError:
        raise caller_gone() from None


def label(ctx: Context, response: web.StreamResponse) -> None:
    headers = response.headers
    headers["x-meterhouse-request-id"] = ctx.id
    headers["x-meterhouse-attempts"] = str(len(ctx.calls))
    if ctx.calls:
        call = ctx.calls[-1]
        headers["x-meterhouse-upstream"] = call.target.upstream.name
        if call.edits:
            headers["x-meterhouse-edits"] = ",".join(call.edits)
        if call.hold and call.hold.tabs:
            headers.update(budget_headers(min(call.hold.tabs, key=lambda tab: tab.room)))


async def write(ctx: Context, data: bytes) -> None:
    try:
        await ctx.request.writer.write(data)
        await ctx.request.writer.drain()
    except OSError:
        raise caller_gone() from None


async def _read(ctx: Context, call: Call) -> bytes:
    assert call.answer is not None
    content = call.answer.content
    try:
        chunk = await content.readany()
    except BREAKS:
        # aiohttp raises before it hands over what came just ahead of the break.
        if not (chunk := content._read_nowait(-1)):
            raise _broken(call) from None
    ctx.heard = monotonic()
    return chunk


def _broken(call: Call) -> Failure:
    name = call.target.upstream.name
    return Failure("upstream_unreachable", f"The answer from {name} broke off before its end.")
