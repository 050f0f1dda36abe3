"""Chooses the targets, in order."""

from proxy.dialects.endpoints import Access
from proxy.failures import Failure
from proxy.pipeline.context import Context
from proxy.upstreams.upstream import Target, Upstream


def route(ctx: Context) -> None:
    ctx.enter("route")
    upstream = ctx.address.upstream
    if upstream.api_key:
        _check_stored_credential(ctx, upstream)
        ctx.caller.billing = "api"
    ctx.targets = [Target(upstream, ctx.ask.model)]


def _check_stored_credential(ctx: Context, upstream: Upstream) -> None:
    """Other paths can list other teams' files, or mint secrets that escape the meter."""
    endpoint = ctx.endpoint
    if endpoint.access is Access.ANYONE or upstream.allows(ctx.address.path):
        return
    if endpoint.access is Access.ALLOW_PATHS:
        raise Failure(
            "not_allowed",
            f"The stored credential of {upstream.name} may not be used for {endpoint.template}. "
            f"To allow it, add the path to allow_paths in [upstreams.{upstream.name}].",
        )
    if ctx.services.books.stored.owner(upstream.name, endpoint.stored_id) != ctx.caller.key:
        raise Failure("not_allowed", "That response was not made with this key.")
