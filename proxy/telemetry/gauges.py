"""The state of things now. It is read on the event loop, which owns it."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from analytics.money import NANOS_PER_USD
from proxy.books import Books
from proxy.policy.budget import Budget
from proxy.upstreams.health import Health

_SLICE = 1000


class Series(NamedTuple):
    name: str
    description: str
    labels: tuple[str, ...]
    values: dict[tuple[str, ...], float]
    is_count: bool = False
    """Whether it only ever grows."""


async def read_gauges(books: Books, health: Health, upstreams: list[str]) -> list[Series]:
    spent: dict[tuple[str, ...], float] = {}
    held, used = spent.copy(), spent.copy()
    for name, budget in list(books.treasury.budgets.items()):
        spent[(name,)], held[(name,)], used[(name,)] = await _standing(budget)
    is_open = Counter(name for (name, _), target in health.targets.items() if target.is_open)
    breakers: dict[tuple[str, ...], float] = {(name,): is_open[name] for name in upstreams}
    tries: dict[tuple[str, ...], float] = {(k,): n for k, n in books.alerts.tries.items()}
    waiting = books.journal.backlog()
    backlog: dict[tuple[str, ...], float] = {} if waiting is None else {(): waiting}
    return [
        Series("budget.spent.usd", "Spend in the window, over all subjects.", ("budget",), spent),
        Series("budget.held.usd", "Money set aside for calls in flight.", ("budget",), held),
        Series(
            "budget.used.ratio", "Spend over limit, for the fullest subject.", ("budget",), used
        ),
        Series("breakers.open", "Targets whose breaker is open.", ("upstream",), breakers),
        Series("journal.backlog", "Records not yet in ClickHouse.", (), backlog),
        Series("alert.deliveries", "Tries at sending an alert.", ("result",), tries, True),
    ]


async def _standing(budget: Budget) -> tuple[float, float, float]:
    """Dollars spent and held, and the fullest share. Requests run between slices of subjects."""
    now, spent, held, used = time.time(), 0, 0, 0.0
    for number, counter in enumerate(list(budget.counters.values()), start=1):
        limit = budget.limit(counter.subject, counter.plan, now)
        spent, held = spent + counter.spent, held + counter.held
        used = max(used, counter.spent / limit if limit else 1)
        if number % _SLICE == 0:
            await asyncio.sleep(0)
    return spent / NANOS_PER_USD, held / NANOS_PER_USD, used
