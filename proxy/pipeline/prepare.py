"""The bytes for one target: the caller's own, but for the few edits that are listed."""

from collections.abc import AsyncIterator

from proxy.dialects.chat import CHAT, include_usage
from proxy.dialects.plain import FORM_OVERLAP, form_model
from proxy.failures import Failure
from proxy.pipeline.context import Call, Context
from proxy.pipeline.parse import invite_body, next_chunk
from proxy.upstreams.exchange import Outgoing
from proxy.upstreams.headers import remove_credentials, to_upstream


def prepare(ctx: Context, call: Call) -> Outgoing:
    upstream, (_, path, query, _) = call.target.upstream, ctx.address
    headers = to_upstream(ctx.request.headers)
    headers["traceparent"] = f"00-{ctx.trace_id}-{ctx.span_id}-{ctx.trace_flags}"
    if upstream.api_key:
        query = remove_credentials(headers, query)
        headers.add(*upstream.key_header(path))
    data = _upload(ctx) if ctx.data is None else ctx.data
    if edited := _edit(ctx, call):
        data = edited
        headers.popall("content-encoding", None)
    return Outgoing(ctx.request.method, upstream.target(path, query), headers, data)


def _edit(ctx: Context, call: Call) -> bytes | None:
    wants_usage = ctx.ask.stream and ctx.endpoint.dialect is CHAT
    if ctx.body and wants_usage and call.target.upstream.include_usage:
        edited = include_usage(ctx.body)
        if edited:
            call.hides_usage = True
            call.edits.append("include_usage")
        return edited
    return None


async def _upload(ctx: Context) -> AsyncIterator[bytes]:
    """Pass a body on as it comes, and note the model that a form names."""
    invite_body(ctx)
    is_form = ctx.request.content_type == "multipart/form-data"
    tail = b""
    try:
        while chunk := await next_chunk(ctx):
            if is_form and not ctx.ask.model:
                tail += chunk
                ctx.ask.model, tail = form_model(tail), tail[-FORM_OVERLAP:]
            yield chunk
        ctx.runs_to_end = not ctx.ask.stream and ctx.response is None
    except Failure as failure:  # this runs in a task of its own
        ctx.abort(failure)
        raise ConnectionAbortedError from None
