"""Whether the request may go on at all."""

from proxy.failures import Failure, caller_gone
from proxy.pipeline.context import Context
from proxy.pipeline.traffic import Traffic


def admit(ctx: Context, traffic: Traffic) -> None:
    ctx.enter("admit")
    if traffic.is_own_call(ctx):
        raise Failure(
            "proxy_loop",
            "An upstream's base_url leads back to this Meterhouse. Set it to the provider's URL.",
            {"x-should-retry": "false"},
        )
    if ctx.request.transport is None:
        raise caller_gone()
