"""Keeps in the journal the record that a request would have if the process died now."""

from time import monotonic

from proxy.pipeline.context import Context
from proxy.pipeline.recording import build_record

_FIRST_REWRITE_S = 1
_REWRITE_S = 5


def write_opening(ctx: Context) -> None:
    ctx.reopen_at = monotonic() + (_REWRITE_S if ctx.slot else _FIRST_REWRITE_S)
    ctx.slot = ctx.services.books.journal.open(build_record(ctx, interrupted=True), ctx.slot)


def keep_opening_current(ctx: Context) -> None:
    """Rewrite the opening if the count has come, or if the stream has moved."""
    is_news = ctx.reopen_at == 0 or (ctx.framer and ctx.heard > ctx.reopen_at - _REWRITE_S)
    if is_news and not ctx.services.books.database.error:
        write_opening(ctx)
