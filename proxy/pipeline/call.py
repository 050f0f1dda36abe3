"""Attempts the targets. Each attempt is journalled before it is sent."""

from time import monotonic

from proxy.failures import Failure
from proxy.ledger.database import LedgerError
from proxy.pipeline.context import Call, Context
from proxy.pipeline.holding import hold
from proxy.pipeline.opening import write_opening
from proxy.pipeline.prepare import prepare
from proxy.upstreams.connections import connection_fault
from proxy.upstreams.exchange import BREAKS, Outgoing
from proxy.upstreams.upstream import Target


async def call(ctx: Context) -> None:
    ctx.enter("call")
    await _attempt(ctx, ctx.targets[0])


async def _attempt(ctx: Context, target: Target) -> None:
    upstream = target.upstream
    attempt = Call(target, ctx.endpoint.dialect.reading())
    outgoing = await _open(ctx, attempt)
    ctx.heard, ctx.silence_s = monotonic(), upstream.settings.timeout_s
    try:
        attempt.answer = await upstream.client.connect()
        attempt.sent = True
        ctx.runs_to_end = not ctx.ask.stream and ctx.data is not None
        await attempt.answer.send(outgoing)
    except BREAKS as error:
        code = "upstream_timeout" if isinstance(error, TimeoutError) else "upstream_unreachable"
        message = f"The upstream {upstream.name} gave no answer: {connection_fault(error)}."
        raise Failure(code, message) from None
    attempt.status, ctx.heard = attempt.answer.status, monotonic()


async def _open(ctx: Context, attempt: Call) -> Outgoing:
    """Hold, prepare and journal. If any of that fails, there was no attempt."""
    books = ctx.services.books
    ctx.calls.append(attempt)
    try:
        await hold(ctx, attempt)
        outgoing = prepare(ctx, attempt)
        write_opening(ctx)
        await books.database.committed()
    except BaseException as error:
        ctx.calls.pop()
        if attempt.hold:
            books.treasury.settle(attempt.hold, 0)
        if isinstance(error, LedgerError):
            raise Failure("ledger_unavailable", f"Meterhouse can't record this: {error}.") from None
        raise
    return outgoing
