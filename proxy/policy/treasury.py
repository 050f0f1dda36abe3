"""All budgets together: takes holds, queues the calls that must wait for one, and charges them.

Each step runs without a pause on the event loop, and that is what makes it atomic.
"""

import asyncio
import bisect
import itertools
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from proxy.alerts.raising import Alerts
from proxy.config.policies import BudgetSettings
from proxy.failures import Failure
from proxy.ledger.counters import CounterTable, Override, Owed
from proxy.ledger.database import LedgerError
from proxy.metering.bounds import Bound
from proxy.policy.budget import Budget, Counter, budget_id
from proxy.policy.holds import BudgetRefusal, Hold, Tab, busy, size_hold, tabs_for
from proxy.policy.matching import Facts, Rules


@dataclass(eq=False)
class _Waiter:
    ticket: int
    budgets: list[Budget]
    facts: Facts
    bound: Bound | None
    excused: Collection[Budget]
    granted: asyncio.Future[Hold] = field(init=False)
    blocked: Tab = field(init=False)
    needed: int = 0


class Treasury:
    def __init__(
        self, table: CounterTable, alerts: Alerts, clock: Callable[[], float] = time.time
    ) -> None:
        self.budgets: dict[str, Budget] = {}
        """Those in force, by name."""
        self._table = table
        self._alerts = alerts
        self._clock = clock
        self._overrides = table.overrides()
        self._kept: dict[bytes, tuple[int, list[Counter]]] = {}
        self._queues: dict[Counter, list[_Waiter]] = {}
        self._tickets = itertools.count()

    def prepare(self, settings: Sequence[BudgetSettings]) -> list[Budget]:
        """The budgets for these settings. None is changed or in force until `adopt`."""
        now, stored = self._clock(), self._table.budgets()
        known = {budget.id: budget for budget in self.budgets.values()}
        budgets = []
        for each in settings:
            if not (budget := known.get(budget_id(each))):
                budget = Budget(each, self._table, self._alerts)
                budget.since, budget.caught_up = stored.get(budget.id, (now, False))
                budget.overrides = self._overrides.setdefault(each.name, {})
                if budget.id not in stored:  # a late charge may have left rows from its last time
                    self._table.forget_budget(budget.id)
                budget.turn(now, restore=budget.id in stored)
            budgets.append(budget)
        return budgets

    def forget_all_but(self, budgets: list[Budget]) -> None:
        """The counters of a budget that is out of force would fall behind the records."""
        for absent in self._table.budgets().keys() - {budget.id for budget in budgets}:
            self._table.forget_budget(absent)

    def adopt(self, budgets: list[Budget], settings: Sequence[BudgetSettings]) -> Rules[Budget]:
        now, stored, before = self._clock(), self._table.budgets(), set(self.budgets.values())
        for budget, each in zip(budgets, settings, strict=True):
            budget.configure(each)
            if budget.id not in stored and budget not in before:
                budget.since = now
                self._table.save_budget(budget.id, now, False)
            for counter in budget.counters.values():
                budget.review(counter, now)
        self.budgets = {budget.settings.name: budget for budget in budgets}
        self._restore_kept({budget.id: budget for budget in budgets if budget not in before})
        self._wake_all()
        return Rules(budgets)

    def _restore_kept(self, added: dict[str, Budget]) -> None:
        for thing, (nanos, places) in self._table.kept_holds().items():
            counters = self._kept.setdefault(thing, (nanos, []))[1]
            for id_, start, subject in places:
                if id_ in added and added[id_].window.start == start:
                    counters.append(added[id_].counter(subject))
                    counters[-1].held += nanos

    def mark_caught_up(self, budget: Budget) -> None:
        budget.caught_up = True
        if budget in self.budgets.values():
            self._table.save_budget(budget.id, budget.since, True)

    def tabs(self, budgets: list[Budget], facts: Facts) -> list[Tab]:
        return tabs_for(budgets, facts, self._clock())

    async def hold(
        self,
        budgets: list[Budget],
        facts: Facts,
        bound: Bound | None,
        excused: Collection[Budget] = (),
    ) -> Hold:
        """Raises BudgetRefusal. The caller must `settle` or `keep` what it gets."""
        waiter = _Waiter(next(self._tickets), budgets, facts, bound, excused)
        if hold := self._try(waiter):
            return hold
        settings = waiter.blocked.counter.budget.settings
        if len(self._queues.get(waiter.blocked.counter, ())) >= settings.max_waiting:
            raise busy(waiter.blocked, waiter.needed)
        waiter.granted = asyncio.get_running_loop().create_future()
        self._enqueue(waiter)
        try:
            await asyncio.wait([waiter.granted], timeout=settings.wait_s)
        except asyncio.CancelledError:
            if not waiter.granted.done():
                self._leave(waiter)
            elif not waiter.granted.exception():
                self.settle(waiter.granted.result(), 0)
            raise
        if waiter.granted.done():
            return waiter.granted.result()
        self._leave(waiter)
        raise busy(waiter.blocked, waiter.needed)

    def _try(self, waiter: _Waiter) -> Hold | None:
        try:
            hold = size_hold(self.tabs(waiter.budgets, waiter.facts), waiter.bound, waiter.excused)
        except BudgetRefusal as refusal:
            refusal.tab.counter.budget.refused(refusal.tab.counter, refusal.tab.limit)
            raise
        for tab in hold.hard if hold.nanos else ():
            queue = self._queues.get(tab.counter)
            is_behind = queue and queue[0].ticket < waiter.ticket
            if is_behind or tab.counter.held + hold.nanos > tab.room:
                waiter.blocked, waiter.needed = tab, hold.nanos
                return None
        for tab in hold.hard:
            tab.counter.held += hold.nanos
        return hold

    def _enqueue(self, waiter: _Waiter) -> None:
        queue = self._queues.setdefault(waiter.blocked.counter, [])
        bisect.insort(queue, waiter, key=lambda each: each.ticket)

    def _leave(self, waiter: _Waiter) -> None:
        self._queues[waiter.blocked.counter].remove(waiter)
        self._wake(waiter.blocked.counter)

    def _wake(self, counter: Counter) -> None:
        """Serve the counter's queue in order, up to the first call that it still blocks."""
        queue = self._queues.get(counter)
        while queue:
            waiter = queue.pop(0)
            try:
                hold = self._try(waiter)
            except (Failure, LedgerError) as refusal:
                waiter.granted.set_exception(refusal)
                continue
            if hold:
                waiter.granted.set_result(hold)
                continue
            self._enqueue(waiter)
            if waiter.blocked.counter is counter:
                return
        self._queues.pop(counter, None)

    def _wake_all(self) -> None:
        for counter in list(self._queues):
            self._wake(counter)

    def settle(self, hold: Hold, nanos: int) -> None:
        """Swap a hold for the real cost."""
        for tab in hold.hard:
            tab.counter.held -= hold.nanos
        if nanos:
            now = self._clock()
            for counter, _, plan in hold.tabs:
                counter.budget.charge(counter, nanos, plan, now)
        if self._queues:
            for tab in hold.hard:
                self._wake(tab.counter)

    def keep(self, hold: Hold, thing: bytes) -> None:
        """Let a hold outlast its request and this process, until `release` or its window's end."""
        self.release(thing)
        if counters := [tab.counter for tab in hold.hard]:
            self._kept[thing] = hold.nanos, counters
            self._table.save_kept_hold(thing, Owed(hold.nanos, [c.place for c in counters]))

    def release(self, thing: bytes) -> int | None:
        """End a kept hold, if there is one, and return its size."""
        if not (kept := self._kept.pop(thing, None)):
            return None
        nanos, counters = kept
        self._table.save_kept_hold(thing, None)
        for counter in counters:
            counter.held -= nanos
        for counter in counters:
            self._wake(counter)
        return nanos

    def override(self, budget: Budget, subject: str | None, override: Override | None) -> None:
        now = self._clock()
        budget.turn(now)
        counters = budget.counters.values() if subject is None else [budget.counter(subject)]
        before = {counter: budget.limit(counter.subject, counter.plan, now) for counter in counters}
        if override:
            budget.overrides[subject] = override
        else:
            budget.overrides.pop(subject, None)
        self._table.save_override(budget.settings.name, subject, override)
        for counter, limit in before.items():
            if budget.limit(counter.subject, counter.plan, now) > limit:
                budget.rearm(counter, now)
            budget.review(counter, now)
        self._wake_all()

    def tick(self) -> None:
        """Do what only the passing of time calls for."""
        now = self._clock()
        for budget in self.budgets.values():
            budget.turn(now)
        for thing, (_, counters) in list(self._kept.items()):
            if all(now >= counter.window.end for counter in counters):
                self.release(thing)
        self._wake_all()
