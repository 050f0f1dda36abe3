"""One budget: its counters in the present window, their limits, and the alerts that they raise."""

import json
import math
from decimal import Decimal
from hashlib import sha256
from typing import Any
from zoneinfo import ZoneInfo

from analytics.money import format_usd, to_nanos
from proxy.alerts.raising import Alerts
from proxy.config.policies import BudgetSettings
from proxy.ledger.counters import CounterTable, Override, Place
from proxy.policy.matching import MAX_SUBJECTS, OTHER_SUBJECTS, Condition, Facts
from proxy.policy.windows import Window, rfc3339, window_at

_FORECAST_SPAN = 0.05
"""The share of a window over which the rate of spending is measured."""


def budget_id(settings: BudgetSettings) -> str:
    match = {name: sorted(globs) for name, globs in settings.match.items()}
    identity = [settings.name, match, settings.per, settings.window, settings.timezone]
    return sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


class Counter:
    __slots__ = (
        "alerted",
        "budget",
        "earlier",
        "held",
        "mark",
        "plan",
        "spent",
        "subject",
        "window",
    )

    def __init__(self, budget: "Budget", subject: str) -> None:
        self.budget = budget
        self.subject = subject
        self.window = budget.window
        self.spent = self.held = 0
        self.earlier = 0
        """The part of `spent` from before the budget was in force."""
        self.plan = ""
        """The entry of `usd_by` that the last call was charged under."""
        self.alerted: tuple[str, ...] = ()
        self.mark: tuple[float, int] = (self.window.start, 0)
        """A time and the spend by then, from which the rate is measured."""

    @property
    def place(self) -> Place:
        return self.budget.id, self.window.start, self.subject

    def describe(self, limit: int) -> dict[str, Any]:
        return {
            "name": self.budget.settings.name,
            "subject": self.subject,
            "limit_usd": format_usd(limit),
            "spent_usd": format_usd(self.spent),
            "held_usd": format_usd(self.held),
            "window_start": self.window.start_text,
            "window_end": self.window.end_text,
        }


class Budget:
    def __init__(self, settings: BudgetSettings, table: CounterTable, alerts: Alerts) -> None:
        self.id = budget_id(settings)
        self.window = Window(0, 0)
        self.counters: dict[str, Counter] = {}
        self.overrides: dict[str | None, Override] = {}
        self.since, self.caught_up = 0.0, True
        self.changed: set[Counter] = set()
        """The counters that dashboards have not yet seen as they are."""
        self._table = table
        self._alerts = alerts
        self.configure(settings)

    def configure(self, settings: BudgetSettings) -> None:
        """Take new settings that have the same identity."""
        self.settings = settings
        self.condition = Condition({"billing": ["api"]} | settings.match)
        self.is_hard = settings.enforce == "hard"
        self.allowance = to_nanos(settings.allowance_usd)
        self._limits = {"": to_nanos(settings.usd)} | {
            f"{name}={value}": to_nanos(usd)
            for name, plans in settings.usd_by.items()
            for value, usd in plans.items()
        }
        self._thresholds = [
            (f"{percent.normalize():f}", math.ceil(percent * 10**6))
            for percent in sorted(set(settings.alert_at))
        ]

    def turn(self, now: float, restore: bool = True) -> None:
        """Move to the window that has `now`, and forget the counters of the last."""
        last = self.window
        if last.start <= now < last.end:
            return
        zone = ZoneInfo(self.settings.timezone)
        window = window_at(now, self.settings.window, zone)
        rows = self._table.load(self.id, window.start) if restore else []
        self.window, self.counters, self.changed = window, {}, set()
        for row in rows:
            counter = self.counters[row.subject] = Counter(self, row.subject)
            counter.spent, counter.earlier = row.charged + row.earlier, row.earlier
            counter.plan, counter.alerted = row.plan, tuple(row.alerted.split())
        # The last window stays on disk, in case the clock has only jumped.
        kept = window_at(max(window.start - 1, 0), self.settings.window, zone)
        self._table.forget_before(self.id, min(last.start or kept.start, kept.start))

    def counter_for(self, facts: Facts, now: float) -> Counter:
        self.turn(now)
        return self.counter(facts.get(self.settings.per, "") if self.settings.per else "")

    def counter(self, subject: str) -> Counter:
        if counter := self.counters.get(subject):
            return counter
        if len(self.counters) >= MAX_SUBJECTS and subject not in self.overrides:
            subject = OTHER_SUBJECTS
        return self.counters.setdefault(subject, Counter(self, subject))

    def plan_for(self, facts: Facts) -> str:
        for name, plans in self.settings.usd_by.items():
            if facts.get(name, "") in plans:
                return f"{name}={facts.get(name, '')}"
        return ""

    def override_for(self, subject: str, now: float) -> Override | None:
        for override in (self.overrides.get(subject), self.overrides.get(None)):
            if override and (override.expires_at is None or now < override.expires_at):
                return override
        return None

    def limit(self, subject: str, plan: str, now: float) -> int:
        if self.overrides and (override := self.override_for(subject, now)):
            return override.nanos
        return self._limits.get(plan, self._limits[""])

    def charge(self, counter: Counter, nanos: int, plan: str, now: float) -> None:
        counter.spent += nanos
        counter.plan = plan
        self._table.charge(counter.place, nanos, plan)
        self.review(counter, now)

    def count_earlier(self, counter: Counter, nanos: int, now: float) -> None:
        if nanos != counter.earlier:
            counter.spent += nanos - counter.earlier
            counter.earlier = nanos
            self._table.save_earlier(counter.place, nanos)
            self.review(counter, now)

    def review(self, counter: Counter, now: float) -> None:
        """Raise the alerts that the counter's spend calls for."""
        self.changed.add(counter)
        if not (counter.spent and self._thresholds):
            return
        limit = self.limit(counter.subject, counter.plan, now)
        for name, millionths in self._thresholds:
            if counter.spent * 10**8 < limit * millionths:
                break
            if name not in counter.alerted:
                percent = float(name) if "." in name else int(Decimal(name))
                self._alert(counter, name, "budget.threshold", limit, percent=percent)
        start, end = counter.window
        if now - counter.mark[0] >= (end - start) * _FORECAST_SPAN:
            self._forecast(counter, limit, now)

    def _forecast(self, counter: Counter, limit: int, now: float) -> None:
        (then, spent_then), counter.mark = counter.mark, (now, counter.spent)
        rate = (counter.spent - spent_then) / (now - then)
        projected = counter.spent + int(rate * (counter.window.end - now))
        if counter.spent < limit < projected:
            ends_at = rfc3339(now + (limit - counter.spent) / rate)
            more = {"projected_usd": format_usd(projected), "exhausted_at": ends_at}
            self._alert(counter, "forecast", "budget.forecast", limit, **more)

    def refused(self, counter: Counter, limit: int) -> None:
        if self._thresholds:
            self._alert(counter, "exhausted", "budget.exhausted", limit)

    def rearm(self, counter: Counter, now: float) -> None:
        """Let alerts fire again, but for thresholds that the spend is still past."""
        limit = self.limit(counter.subject, counter.plan, now)
        passed = [name for name, part in self._thresholds if counter.spent * 10**8 >= limit * part]
        if counter.alerted:
            counter.alerted = tuple(name for name in counter.alerted if name in passed)
            self._table.save_alerted(counter.place, " ".join(counter.alerted))

    def _alert(self, counter: Counter, name: str, kind: str, limit: int, **more: object) -> None:
        if name not in counter.alerted:
            counter.alerted += (name,)
            self._table.save_alerted(counter.place, " ".join(counter.alerted))
            self._alerts.send(kind, counter.describe(limit) | more)
