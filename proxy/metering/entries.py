"""Writes usage and prices into a record and its attempts."""

from analytics.money import format_usd
from analytics.record import Attempt, Record
from proxy.dialects.facts import Usage
from proxy.metering.pricing import Price


def set_price(attempt: Attempt, price: Price, usage: Usage | None) -> None:
    if usage:
        attempt.tier, attempt.items = usage.tier, usage.items
    for item in attempt.items:
        get = item.counts.get
        attempt.input_tokens += get("input_tokens", 0)
        attempt.cache_read_tokens += get("cache_read_tokens", 0)
        attempt.cache_write_tokens += get("cache_write_tokens", 0)
        attempt.output_tokens += get("output_tokens", 0)
        attempt.reasoning_tokens += get("output_reasoning_tokens", 0)
    attempt.cost_usd, attempt.list_cost_usd = _in_dollars(price.nanos, price.list_nanos)
    attempt.cost_source, attempt.price_gaps = price.source, price.gaps
    attempt.usd_by_kind = {kind: format_usd(nanos) for kind, nanos in price.kinds.items()}
    if price.saved:
        attempt.cache_saved_usd = format_usd(price.saved)


def add_attempt(record: Record, attempt: Attempt) -> None:
    record.attempts.append(attempt)
    record.input_tokens += attempt.input_tokens
    record.cache_read_tokens += attempt.cache_read_tokens
    record.cache_write_tokens += attempt.cache_write_tokens
    record.output_tokens += attempt.output_tokens
    record.reasoning_tokens += attempt.reasoning_tokens
    if attempt.usage_source != "none" and record.usage_source != "estimated":
        record.usage_source = attempt.usage_source


def set_total(record: Record, prices: list[Price]) -> None:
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
    record.cost_usd, record.list_cost_usd = _in_dollars(nanos, list_nanos)


def _in_dollars(nanos: int | None, list_nanos: int | None) -> tuple[str | None, str | None]:
    if nanos is None or list_nanos is None:
        return None, None
    usd = format_usd(nanos)
    return usd, usd if list_nanos == nanos else format_usd(list_nanos)
