"""Builds a request's record from its context."""

from time import monotonic

from analytics.money import format_usd
from analytics.record import Attempt, Outcome, Record
from proxy.metering.pricing import FREE, UNPRICED, Price
from proxy.pipeline.billing import billed_usage
from proxy.pipeline.context import Call, Context, milliseconds


def build_record(ctx: Context, interrupted: bool = False) -> Record:
    """`interrupted` asks for the record that the request would have if the process died now."""
    caller, now = ctx.caller, monotonic()
    status, outcome, error = _interrupted(ctx) if interrupted else _ending(ctx)
    record = Record(
        id=ctx.id,
        time=ctx.time,
        trace_id=ctx.trace_id,
        key=caller.key,
        team=caller.team,
        user=caller.user,
        session=caller.session,
        tags=caller.tags,
        client=caller.client,
        billing=caller.billing,
        method=ctx.request.method,
        endpoint=ctx.endpoint.template,
        stream=ctx.ask.stream or ctx.framer is not None,
        requested_model=ctx.ask.model,
        status=status,
        outcome=outcome,
        error=error,
        counted_input_tokens=ctx.counted.total,
        counted_parts=ctx.counted.parts,
        price_version=ctx.services.pricer.price_list.version,
        duration_ms=milliseconds(now - ctx.started),
        first_token_ms=ctx.first_token_at and milliseconds(ctx.first_token_at - ctx.started),
        stages=ctx.stages(now) if ctx.slot or not interrupted else [],
    )
    prices = []
    for call in ctx.calls:
        is_last = call is ctx.calls[-1]
        attempt, price = _attempt(ctx, call, call.sent or (interrupted and is_last), now)
        if is_last:
            attempt.error = attempt.error or error
            record.upstream, record.model, record.edits = (
                attempt.upstream,
                attempt.model,
                call.edits,
            )
        _add(record, attempt)
        prices.append(price)
    _total(record, prices)
    return record


def _interrupted(ctx: Context) -> tuple[int, Outcome, str]:
    return ctx.response.status if ctx.response is not None else 0, "interrupted", "interrupted"


def _ending(ctx: Context) -> tuple[int, Outcome, str]:
    """The status that the caller got, the outcome, and the error's code."""
    has_begun = ctx.response is not None and ctx.response.prepared
    call = ctx.calls[-1] if ctx.calls else None
    if ctx.hung_up and not has_begun:
        return 499, "disconnected", "caller_gone"
    if call and call.reading.error and (has_begun or not ctx.failure):
        return call.status, "upstream_error", call.reading.error
    if failure := ctx.failure:
        return call.status if call and has_begun else failure.status, failure.outcome, failure.code
    assert call is not None
    if call.status >= 400:
        return call.status, "upstream_error", "upstream_error"
    return call.status, "ok", ""


def _attempt(ctx: Context, call: Call, sent: bool, now: float) -> tuple[Attempt, Price]:
    account, reading = call.target.upstream.account, call.reading
    asked = call.target.model or ctx.ask.model
    usage, source = billed_usage(ctx, call, sent)
    attempt = Attempt(
        upstream=account.name,
        model=reading.model or account.deployments.get(asked, asked),
        status=call.status,
        error=call.error or reading.error,
        duration_ms=milliseconds((call.ended or now) - call.started),
        usage_source=source,
        provider=account.provider,
    )
    if usage is None:
        price = UNPRICED
    elif source == "none":
        return attempt, FREE
    else:
        price = ctx.services.pricer.price(account, asked, reading.model, usage, ctx.time)
        attempt.tier, attempt.items = usage.tier, usage.items
        for item in usage.items:
            get = item.counts.get
            attempt.input_tokens += get("input_tokens", 0)
            attempt.cache_read_tokens += get("cache_read_tokens", 0)
            attempt.cache_write_tokens += get("cache_write_tokens", 0)
            attempt.output_tokens += get("output_tokens", 0)
            attempt.reasoning_tokens += get("output_reasoning_tokens", 0)
    attempt.cost_usd, attempt.list_cost_usd = _usd(price.nanos, price.list_nanos)
    attempt.cost_source, attempt.price_gaps = price.source, price.gaps
    return attempt, price


def _add(record: Record, attempt: Attempt) -> None:
    record.attempts.append(attempt)
    record.input_tokens += attempt.input_tokens
    record.cache_read_tokens += attempt.cache_read_tokens
    record.cache_write_tokens += attempt.cache_write_tokens
    record.output_tokens += attempt.output_tokens
    record.reasoning_tokens += attempt.reasoning_tokens
    if attempt.usage_source != "none" and record.usage_source != "estimated":
        record.usage_source = attempt.usage_source


def _total(record: Record, prices: list[Price]) -> None:
    """One attempt with no price makes the whole cost unknown."""
    nanos = list_nanos = 0
    for price in prices:
        if price.nanos is None or price.list_nanos is None:
            record.cost_usd, record.list_cost_usd, record.cost_source = None, None, "unpriced"
            return
        nanos += price.nanos
        list_nanos += price.list_nanos
        if price.source != "free":
            record.cost_source = price.source
    record.cost_usd, record.list_cost_usd = _usd(nanos, list_nanos)


def _usd(nanos: int | None, list_nanos: int | None) -> tuple[str | None, str | None]:
    if nanos is None or list_nanos is None:
        return None, None
    usd = format_usd(nanos)
    return usd, usd if list_nanos == nanos else format_usd(list_nanos)
