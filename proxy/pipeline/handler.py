"""One request, from top to bottom."""

import logging
import traceback

from aiohttp import web

from proxy.failures import Failure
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

log = logging.getLogger("meterhouse")


async def handle(
    request: web.BaseRequest, services: Services, traffic: Traffic
) -> web.StreamResponse:
    ctx = Context(request, services)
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
            ctx.failure = failure
        except Exception as error:
            ctx.failure = _defect(ctx, error)
        await settle(ctx)
        return await release(ctx)
    finally:
        traffic.remove(ctx)


def _defect(ctx: Context, error: Exception) -> Failure:
    # An exception's text can quote a prompt, so only its type and its place are logged.
    place = "".join(traceback.format_tb(error.__traceback__))
    log.error("Request %s failed with %s:\n%s", ctx.id, type(error).__name__, place)
    return Failure("internal_error", f"Meterhouse failed. Its log has more, under {ctx.id}.")
