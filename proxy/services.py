"""What the stages of a request share."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from hashlib import sha256

from proxy.books import Books
from proxy.config.settings import Settings
from proxy.metering.counting import Counter
from proxy.metering.price_list import PriceList
from proxy.metering.pricing import Pricer
from proxy.upstreams.upstream import Upstream, open_upstreams


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    books: Books
    secret: bytes
    """The installation's own key for fingerprints."""
    counter: Counter
    pricer: Pricer
    upstreams: dict[str, Upstream]


@contextlib.asynccontextmanager
async def connect_upstreams(
    settings: Settings, pricer: Pricer
) -> AsyncIterator[dict[str, Upstream]]:
    upstreams = open_upstreams(settings, pricer)
    try:
        yield upstreams
    finally:
        for upstream in upstreams.values():
            await upstream.client.close()


@contextlib.asynccontextmanager
async def open_services(settings: Settings, books: Books) -> AsyncIterator[Services]:
    pricer = Pricer(PriceList(), settings.prices)
    secret = sha256(books.folder.secret("secret").encode()).digest()
    async with connect_upstreams(settings, pricer) as upstreams:
        yield Services(settings, books, secret, Counter(), pricer, upstreams)
