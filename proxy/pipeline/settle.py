"""Ends a request as exactly one record, in one commit."""

import contextlib

from proxy.ledger.database import LedgerError
from proxy.pipeline.context import Context
from proxy.pipeline.recording import build_record
from proxy.pipeline.stored import claim
from proxy.pipeline.tokenize import await_count


async def settle(ctx: Context) -> None:
    ctx.enter("settle")
    books = ctx.services.books
    call = ctx.calls[-1] if ctx.calls else None
    if call and call.answer and ctx.failure:
        call.answer.close()  # which cancels the upstream's work
    await await_count(ctx)
    if call:
        with contextlib.suppress(LedgerError):
            claim(ctx, call)
    record = build_record(ctx)
    ctx.cost_usd = record.cost_usd
    books.journal.settle(record, ctx.slot)
    ctx.slot = None
    # If the disk is full, the record waits in memory. The answer is paid for, so it is delivered.
    with contextlib.suppress(LedgerError):
        await books.database.committed()
