"""All that is kept: the ledger in a locked data folder, and the store that it feeds."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from clickhouse_connect.driver import Client

from analytics.locations import Embedded, Location, Server
from analytics.shipper import Shipper
from analytics.store import Store
from proxy.alerts.raising import Alerts
from proxy.config.settings import Settings
from proxy.ledger.counters import CounterTable
from proxy.ledger.database import Database
from proxy.ledger.folder import DataFolder
from proxy.ledger.journal import Journal
from proxy.ledger.keys import KeyTable
from proxy.ledger.outbox import Outbox
from proxy.ledger.stored import StoredThings
from proxy.policy.keys import Keyring
from proxy.policy.limits import Limiter
from proxy.policy.publishing import Publisher
from proxy.policy.treasury import Treasury

log = logging.getLogger("meterhouse")

T = TypeVar("T")

_FLUSH_WAIT_S = 2.0
_SURVEY_LAG_S = 1.0
_SERVER_INTERVAL_S = 1.0
_EMBEDDED_INTERVAL_S = 10.0
"""The smallest insert costs tens of milliseconds. Only we read this store, and we flush first."""


def locate_store(settings: Settings) -> Location:
    if settings.clickhouse.url:
        return Server(settings.clickhouse.url, settings.clickhouse.ca_file or settings.ca_file)
    return Embedded(DataFolder(settings.data_dir).clickhouse)


class Books:
    def __init__(self, settings: Settings, folder: DataFolder) -> None:
        self.folder = folder
        self.database = Database(folder.ledger)
        self.journal = Journal(self.database)
        self.stored = StoredThings(self.database)
        self.counters = CounterTable(self.database)
        self.keys = Keyring(KeyTable(self.database, folder))
        self.alerts = Alerts(Outbox(self.database))
        self.treasury = Treasury(self.counters, self.alerts)
        self.limiter = Limiter()
        self.store = Store(locate_store(settings))
        interval_s = _SERVER_INTERVAL_S if settings.clickhouse.url else _EMBEDDED_INTERVAL_S
        retention_days = settings.clickhouse.retention_days
        self.shipper = Shipper(self.journal, self.store, interval_s, retention_days)
        self.publisher = Publisher(self.store, self.treasury, self.alerts.outbox)
        self._surveying, self._surveyed = asyncio.Lock(), -math.inf
        self._flushes: set[asyncio.Task[None]] = set()

    async def ship(self, wait_s: float) -> None:
        """Ship the journal, and go on doing so in the background if that takes too long."""
        self._flushes = {flush for flush in self._flushes if not flush.done()}
        if len(self._flushes) < 2:  # of two, one is yet to start, and will take all there is now
            self._flushes.add(asyncio.create_task(self.shipper.try_flush()))
        await asyncio.wait(self._flushes, timeout=wait_s)

    async def read(self, job: Callable[[Client], T]) -> T:
        """Read the store, with the latest records in it."""
        await self.ship(_FLUSH_WAIT_S)
        return await self.store.read(job)

    async def survey(self, job: Callable[[Client], T]) -> T:
        """Read for a dashboard. Its panels come together, and one flush does for them all."""
        async with self._surveying:
            if time.monotonic() - self._surveyed > _SURVEY_LAG_S:
                await self.ship(_FLUSH_WAIT_S)
                await self.publisher.publish()
                self._surveyed = time.monotonic()
        return await self.store.survey(job)

    async def close(self) -> None:
        for flush in self._flushes:
            flush.cancel()
        await self.store.close()
        self.database.close()


@contextlib.asynccontextmanager
async def open_books(settings: Settings, folder: DataFolder) -> AsyncIterator[Books]:
    """Open the books in a folder that this process has locked, and unlock it afterwards."""
    try:
        books = Books(settings, folder)
        try:
            if left := books.journal.recover(books.counters):
                log.warning("%d calls were in flight at the last stop: they are interrupted.", left)
            await books.database.committed()
            yield books
        finally:
            await books.close()
    finally:
        folder.unlock()
