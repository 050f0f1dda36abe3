"""One request, from top to bottom."""

from aiohttp import web

from proxy.failures import Failure, log_defect
from proxy.pipeline.admit import admit
from proxy.pipeline.authenticate import authenticate
from proxy.pipeline.call import call
from proxy.pipeline.context import Context
from proxy.pipeline.parse import parse
from proxy.pipeline.relay import relay
from proxy.pipeline.release import refusal, release
from proxy.pipeline.route import route
from proxy.pipeline.settle import settle
from proxy.pipeline.tokenize import tokenize
from proxy.pipeline.traffic import Traffic
from proxy.services import Services


async def handle(
    request: web.BaseRequest, services: Services, traffic: Traffic, run: str = ""
) -> web.StreamResponse:
    ctx = Context.of(request, services, run)
    try:
        authenticate(ctx)
        traffic.add(ctx)
    except Failure as failure:
        traffic.turned_away[failure.code] += 1
        return refusal(ctx, failure)
    try:
        try:
            with ctx:
                await parse(ctx)
                tokenize(ctx)
                await route(ctx)
                await admit(ctx, traffic)
                await call(ctx)
                await relay(ctx)
        except Failure as failure:
            ctx.failure = failure.bare()
        except Exception as error:
            log_defect(ctx.id, error)
            ctx.failure = Failure("internal_error", f"Meterhouse failed. Its log has {ctx.id}.")
        await settle(ctx)
        return await release(ctx)
    finally:
        traffic.remove(ctx)
