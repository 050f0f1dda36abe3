"""A body that is passed on as it comes, and is not kept."""

import asyncio
from collections.abc import AsyncIterator

from proxy.dialects.plain import FORM_OVERLAP, form_models
from proxy.failures import Failure, body_stalled
from proxy.pipeline.context import Context
from proxy.pipeline.parse import invite_body, next_chunk


async def upload(ctx: Context) -> AsyncIterator[bytes]:
    """It notes the model that a form names."""
    invite_body(ctx)
    is_form = ctx.request.content_type == "multipart/form-data"
    tail = b""
    try:
        while chunk := await _next_in_time(ctx):
            if is_form and not ctx.ask.model:
                tail += chunk
                ctx.ask.model, tail = "".join(form_models(tail)[:1]), tail[-FORM_OVERLAP:]
            yield chunk
        ctx.runs_to_end = not ctx.ask.stream and ctx.response is None
    except Failure as failure:  # this runs in a task of its own
        ctx.abort(failure)
        raise ConnectionAbortedError from None


async def _next_in_time(ctx: Context) -> bytes:
    """This wait is the caller's doing, so the upstream's clock stands still."""
    patience_s = ctx.services.settings.caller_timeout_s
    ctx.pause_clock()
    try:
        async with asyncio.timeout(patience_s):
            return await next_chunk(ctx)
    except TimeoutError:
        raise body_stalled(patience_s) from None
