"""What the dialects learn from a request and from its answer."""

from decimal import Decimal

from msgspec import Struct

from analytics.record import Item


class Ask(Struct, gc=False, kw_only=True):
    """What a request's body says of itself."""

    model: str = ""
    stream: bool = False
    user: str = ""
    session: str = ""
    background: bool = False
    stored: bool = False
    """Whether the provider keeps the answer, so that it can be fetched again."""
    implied: dict[str, int] = {}
    """Billed counts that only the request shows, such as the characters to be spoken."""


class Usage(Struct, gc=False):
    """What an answer bills. An item with no model's name is the answering model's."""

    items: list[Item]
    tier: dict[str, str] = {}
    stated_usd: Decimal | None = None


def item(model: str = "", /, **counts: int) -> Item:
    return Item(model, {unit: count for unit, count in counts.items() if count})
