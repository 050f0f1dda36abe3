"""Whether the request may go on at all: no loop, and room in its rate limits."""

from proxy.failures import Failure, caller_gone
from proxy.pipeline.context import Context
from proxy.pipeline.scrutiny import names_a_model, reach_of
from proxy.pipeline.tokenize import await_count
from proxy.pipeline.traffic import Traffic


async def admit(ctx: Context, traffic: Traffic) -> None:
    ctx.enter("admit")
    if traffic.is_own_call(ctx):
        raise Failure(
            "proxy_loop",
            "An upstream's base_url leads back to this Meterhouse. Set it to the provider's URL.",
            {"x-should-retry": "false"},
        )
    if ctx.request.transport is None:
        raise caller_gone()
    if ctx.services.policy.limits.all:
        await _take_limits(ctx)


async def _take_limits(ctx: Context) -> None:
    target = ctx.targets[0]
    facts = ctx.facts(target)
    limits, tokens = ctx.services.policy.limits.matching(facts), 0
    if any(limit.settings.tpm for limit in limits) and names_a_model(ctx):
        await await_count(ctx)
        reach = reach_of(ctx, target)
        tokens = ctx.counted.total + (reach.cap or 0) * reach.choices
    if limits:
        ctx.lease = ctx.services.books.limiter.take(limits, facts, tokens)
