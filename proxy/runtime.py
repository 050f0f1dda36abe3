"""The configuration in force, its replacement on a reload, and the chores that follow from it."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable
from hashlib import sha256

from analytics.errors import StoreError
from analytics.shipper import SourceError
from proxy.alerts.delivering import deliver
from proxy.books import Books
from proxy.config.settings import Settings
from proxy.ledger.database import LedgerError
from proxy.metering.counting import Counter
from proxy.metering.price_list import PriceList
from proxy.metering.pricing import Pricer
from proxy.pipeline.traffic import Traffic
from proxy.policy.applying import apply_policy, catch_up_all
from proxy.problem import Problem
from proxy.services import Services, disconnect
from proxy.telemetry.gauges import Series, read_gauges
from proxy.telemetry.telemetry import Telemetry
from proxy.upstreams.health import Health
from proxy.upstreams.local import LocalModel
from proxy.upstreams.routes import Routes
from proxy.upstreams.upstream import open_upstreams

log = logging.getLogger("meterhouse")

NEEDS_RESTART = ("listen", "data_dir", "clickhouse", "price_list", "local")
_TICK_S = 1
_GAUGES_S = 10
_SWEEP_S = 60


def check_exposure(settings: Settings, has_keys: bool) -> None:
    if not (settings.listen.is_loopback or settings.allow_anonymous or settings.keys or has_keys):
        raise Problem(
            f"listening on {settings.listen} would let anyone who can reach it call your "
            "upstreams: make a key with `meterhouse keys create`, or set allow_anonymous = true"
        )


class Runtime:
    services: Services

    def __init__(self, books: Books, local: LocalModel | None) -> None:
        self.local = local
        self.books = books
        self.traffic = Traffic()
        self.price_list = PriceList()
        self.health = Health(books.alerts)
        self.telemetry = Telemetry()
        self.viewer_token = secrets.token_urlsafe(24)
        """Opens the console from the banner's link, for as long as this process runs."""
        self._counter = Counter()
        self._secret = sha256(books.folder.secret("secret").encode()).digest()
        self._retired: list[Services] = []
        self._reloaded = asyncio.Event()

    async def apply(self, settings: Settings) -> None:
        check_exposure(settings, self.books.keys.ever_defined)
        pricer = Pricer(self.price_list, settings.prices)
        upstreams = open_upstreams(settings, pricer, self.local)
        routes = Routes(settings.routes, upstreams)
        policy = await apply_policy(self.books, settings, is_serving=True)
        self.services = Services(
            settings,
            self.books,
            self._secret,
            self._counter,
            pricer,
            upstreams,
            routes,
            self.health,
            self.telemetry,
            policy,
        )

    async def reload(self, load: Callable[[], Settings]) -> None:
        old = self.services
        try:
            settings = await asyncio.to_thread(load)
            kept = {name: getattr(old.settings, name) for name in NEEDS_RESTART}
            await self.apply(settings.model_copy(update=kept))
        except (Problem, OSError) as problem:
            log.error("The old configuration stays in force: %s", problem)
            return
        self._retired.append(old)
        self._reloaded.set()
        log.info("The configuration is reloaded.")
        if changed := [name for name in kept if getattr(settings, name) != kept[name]]:
            log.warning("A change to %s needs a restart.", " or ".join(changed))

    async def read_gauges(self) -> None:
        refusals: dict[tuple[str, ...], float] = {
            (code,): count for code, count in self.traffic.turned_away.items()
        }
        self.telemetry.metrics.gauges = [
            *await read_gauges(self.books, self.health, list(self.services.upstreams)),
            Series("in_flight", "Requests now open.", (), {(): len(self.traffic)}),
            Series("turned_away", "Refusals that have no record.", ("code",), refusals, True),
        ]

    async def keep_gauges_current(self) -> None:
        """For the OTLP exporter, whose thread must not read the state itself."""
        while self.telemetry.metrics.is_exported:
            await self.read_gauges()
            await asyncio.sleep(_GAUGES_S)

    async def deliver_alerts(self) -> None:
        """Each receiver has a task of its own, so that a dead one holds up no other."""
        alerts = self.books.alerts
        alerts.outbox.retry_all()
        with contextlib.suppress(LedgerError):
            await self.books.database.committed()
        while True:
            self._reloaded.clear()
            receivers = {receiver.id: receiver for receiver in alerts.receivers}.values()
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(deliver(alerts, each)) for each in receivers]
                    await self._reloaded.wait()
                    for task in tasks:
                        task.cancel()
            finally:
                for receiver in receivers:
                    await receiver.client.close()

    async def keep_time(self) -> None:
        swept = 0.0
        while True:
            await asyncio.sleep(_TICK_S)
            with contextlib.suppress(LedgerError):
                self.books.treasury.tick()
            if time.monotonic() - swept > _SWEEP_S:
                swept = time.monotonic()
                self.books.limiter.sweep()
                self.books.alerts.prune()
            for old in [old for old in self._retired if not self.traffic.uses(old)]:
                self._retired.remove(old)
                await disconnect(old.upstreams.values())

    async def finish_catching_up(self) -> None:
        """Requests that were in flight when a budget was added count too, once they end."""
        while True:
            await asyncio.sleep(_TICK_S)
            services, is_final = self.services, not self._retired
            behind = [budget for budget in services.policy.budgets.all if not budget.caught_up]
            with contextlib.suppress(StoreError, SourceError, LedgerError):
                await catch_up_all(self.books, services.settings, behind)
                for budget in behind if is_final else ():
                    self.books.treasury.mark_caught_up(budget)

    async def close(self) -> None:
        await self.read_gauges()
        await self.telemetry.close()
        for services in (self.services, *self._retired):
            await disconnect(services.upstreams.values())
