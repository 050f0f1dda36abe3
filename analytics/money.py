"""Money is integer nano-dollars inside, and a decimal string outside."""

from decimal import ROUND_HALF_UP, Decimal

NANOS_PER_USD = 10**9


def to_nanos(usd: Decimal) -> int:
    """Round an amount. This is the one place where money is rounded."""
    return int((usd * NANOS_PER_USD).to_integral_value(ROUND_HALF_UP))


def format_usd(nanos: int) -> str:
    """Write an amount with all nine places."""
    if nanos < 0:
        return f"-{format_usd(-nanos)}"
    return f"{nanos // NANOS_PER_USD}.{nanos % NANOS_PER_USD:09d}"
