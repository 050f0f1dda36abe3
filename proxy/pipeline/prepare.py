"""The bytes for one target: the caller's own, but for the few edits that are listed."""

from collections.abc import AsyncIterator

from proxy.dialects.chat import CHAT, include_usage
from proxy.dialects.plain import FORM_OVERLAP, form_models
from proxy.dialects.reach import Doubt, with_cap
from proxy.failures import Failure
from proxy.pipeline.context import Call, Context
from proxy.pipeline.parse import invite_body, next_chunk
from proxy.pipeline.scrutiny import doubtful
from proxy.upstreams.exchange import Outgoing
from proxy.upstreams.headers import remove_credentials, to_upstream


def prepare(ctx: Context, call: Call) -> Outgoing:
    upstream, (_, path, query, _) = call.target.upstream, ctx.address
    headers = to_upstream(ctx.request.headers)
    headers["traceparent"] = f"00-{ctx.trace_id}-{ctx.span_id}-{ctx.trace_flags}"
    if upstream.api_key:
        query = remove_credentials(headers, query)
        headers.add(*upstream.key_header(path))
    elif ctx.keys_sent:
        query = remove_credentials(headers, query, only=ctx.keys_sent)
    data = _upload(ctx) if ctx.data is None else ctx.data
    if edited := _edit(ctx, call):
        data = edited
        headers.popall("content-encoding", None)
    return Outgoing(ctx.request.method, upstream.target(path, query), headers, data)


def _edit(ctx: Context, call: Call) -> bytes | None:
    if not (body := ctx.body):
        return None
    if call.hold and call.hold.cap is not None and call.reach:
        try:
            body = with_cap(body, call.reach, call.hold.cap)
        except Doubt as doubt:
            raise doubtful(doubt) from None
        call.edits.append("output_cap")
    wants_usage = ctx.ask.stream and ctx.endpoint.dialect is CHAT
    if wants_usage and call.target.upstream.include_usage and (edited := include_usage(body)):
        call.hides_usage = True
        call.edits.append("include_usage")
        return edited
    return body.data if call.edits else None


async def _upload(ctx: Context) -> AsyncIterator[bytes]:
    """Pass a body on as it comes, and note the model that a form names."""
    invite_body(ctx)
    is_form = ctx.request.content_type == "multipart/form-data"
    tail = b""
    try:
        while chunk := await next_chunk(ctx):
            if is_form and not ctx.ask.model:
                tail += chunk
                ctx.ask.model, tail = "".join(form_models(tail)[:1]), tail[-FORM_OVERLAP:]
            yield chunk
        ctx.runs_to_end = not ctx.ask.stream and ctx.response is None
    except Failure as failure:  # this runs in a task of its own
        ctx.abort(failure)
        raise ConnectionAbortedError from None
