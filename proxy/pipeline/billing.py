"""What one attempt is charged for: the usage it reported, an estimate, or nothing."""

from analytics.record import Item, UsageSource
from proxy.dialects.endpoints import Billing
from proxy.dialects.facts import Usage
from proxy.metering.counting import CHARACTERS_PER_TOKEN
from proxy.pipeline.context import Call, Context

_NOTHING: tuple[Usage, UsageSource] = (Usage([]), "none")


def billed_usage(ctx: Context, call: Call, sent: bool) -> tuple[Usage | None, UsageSource]:
    """The usage is None where something may be billed, and there is no telling what."""
    billing, reading = ctx.endpoint.billing, call.reading
    if not sent or call.status >= 300 or call.already_paid or billing is Billing.FREE:
        return _NOTHING
    usage = reading.usage()
    if usage and reading.finished:
        if call.new_containers:
            usage.items[0].counts["containers"] = call.new_containers
        return usage, "reported" if usage.items else "none"
    if billing is Billing.FETCH or (reading.error and not reading.pieces):
        return _NOTHING
    if billing is Billing.UNKNOWN:
        implied = ctx.ask.implied
        return (Usage([Item("", implied)]), "estimated") if implied else (None, "none")
    if reading.pending:  # the fetch that reports its usage will be charged
        return _NOTHING
    return _estimate(ctx, call, usage), "estimated"


def _estimate(ctx: Context, call: Call, so_far: Usage | None) -> Usage:
    """The usage seen so far, filled in from our own count and from the output that has passed."""
    usage = so_far if so_far and so_far.items else Usage([Item("", {})])
    counts = dict(usage.items[0].counts)
    if "input_tokens" not in counts:
        counts["input_tokens"] = ctx.counted.total or ctx.size // CHARACTERS_PER_TOKEN
    if output := max(counts.get("output_tokens", 0), call.reading.estimated_output()):
        counts["output_tokens"] = output
    return Usage([Item(usage.items[0].model, counts), *usage.items[1:]], usage.tier)
