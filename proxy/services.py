"""What the stages of a request share. A reload makes a new one, and requests keep their own."""

from collections.abc import Iterable
from dataclasses import dataclass

from proxy.books.books import Books
from proxy.config.settings import Settings
from proxy.insights.loops import LoopRule
from proxy.insights.memory import Memory
from proxy.metering.counting import Counter
from proxy.metering.pricing import Pricer
from proxy.policy.applying import Policy
from proxy.policy.matching import Rules
from proxy.telemetry.telemetry import Telemetry
from proxy.upstreams.health import Health
from proxy.upstreams.routes import Routes
from proxy.upstreams.upstream import Upstream


@dataclass(frozen=True, slots=True, eq=False)
class Services:
    settings: Settings
    books: Books
    counter: Counter
    pricer: Pricer
    upstreams: dict[str, Upstream]
    routes: Routes
    health: Health
    telemetry: Telemetry
    memory: Memory
    loops: Rules[LoopRule]
    policy: Policy


async def disconnect(upstreams: Iterable[Upstream]) -> None:
    for upstream in upstreams:
        await upstream.client.close()
