"""The state of things now. It is read on the event loop, which owns it."""

import time
from collections import Counter
from typing import NamedTuple

from analytics.money import NANOS_PER_USD
from proxy.books import Books
from proxy.upstreams.health import Health


class Series(NamedTuple):
    name: str
    description: str
    labels: tuple[str, ...]
    values: dict[tuple[str, ...], float]
    is_count: bool = False
    """Whether it only ever grows."""


def read_gauges(books: Books, health: Health, upstreams: list[str]) -> list[Series]:
    now = time.time()
    spent: dict[tuple[str, ...], float] = {}
    held, used = spent.copy(), spent.copy()
    for name, budget in books.treasury.budgets.items():
        counters = budget.counters.values()
        spent[(name,)] = sum(counter.spent for counter in counters) / NANOS_PER_USD
        held[(name,)] = sum(counter.held for counter in counters) / NANOS_PER_USD
        limits = ((each.spent, budget.limit(each.subject, each.plan, now)) for each in counters)
        used[(name,)] = max((nanos / limit if limit else 1 for nanos, limit in limits), default=0)
    is_open = Counter(name for (name, _), target in health.targets.items() if target.is_open)
    breakers: dict[tuple[str, ...], float] = {(name,): is_open[name] for name in upstreams}
    tries: dict[tuple[str, ...], float] = {(k,): n for k, n in books.alerts.tries.items()}
    backlog = books.journal.backlog() or 0
    return [
        Series("budget.spent.usd", "Spend in the window, over all subjects.", ("budget",), spent),
        Series("budget.held.usd", "Money set aside for calls in flight.", ("budget",), held),
        Series(
            "budget.used.ratio", "Spend over limit, for the fullest subject.", ("budget",), used
        ),
        Series("breakers.open", "Targets whose breaker is open.", ("upstream",), breakers),
        Series("journal.backlog", "Records not yet in ClickHouse.", (), {(): backlog}),
        Series("alert.deliveries", "Tries at sending an alert.", ("result",), tries, True),
    ]
