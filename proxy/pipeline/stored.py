"""Charges a stored response, a batch or a container once, however often it is seen."""

from proxy.dialects.endpoints import Billing
from proxy.pipeline.context import Call, Context


def remember(ctx: Context, call: Call) -> None:
    """Note who made a thing that can be fetched later, as soon as its id is known."""
    reading, billing = call.reading, ctx.endpoint.billing
    if not reading.id:
        return
    call.remembered = True
    is_kept = ctx.ask.stored or reading.pending or billing is Billing.UNKNOWN
    if is_kept and billing is not Billing.FETCH:
        call.deferred = reading.pending or ctx.ask.background
        stored = ctx.services.books.stored
        stored.add(call.target.upstream.name, reading.id, ctx.caller, paid=not call.deferred)


def claim(ctx: Context, call: Call) -> None:
    """Decide what this call pays for. A fetch that pays becomes its maker's request."""
    reading, stored, upstream = call.reading, ctx.services.books.stored, call.target.upstream.name
    if ctx.endpoint.billing is Billing.FETCH or call.deferred:
        if not (reading.finished and reading.usage()):
            return
        thing = reading.id or ctx.address.path
        if not (payer := stored.claim(upstream, thing, ctx.caller)):
            call.already_paid = True
            return
        ctx.caller = payer
    for container in reading.containers:
        call.new_containers += stored.claim(upstream, container, ctx.caller) is not None
