"""A rate card: what each unit costs on one model, at one tier, on one date."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from genai_prices.data_units import unit_data
from genai_prices.types import Tier, TieredPrices

Rate = Decimal | TieredPrices

_UNITS: dict[str, Any] = {
    **unit_data,
    "cache_write_12h_tokens": {
        "price_key": "cache_write_12h_mtok",
        "per": 10**6,
        "dimensions": unit_data["cache_write_tokens"]["dimensions"] | {"cache_ttl": "12h"},
    },
    "containers": {
        "price_key": "containers_kcount",
        "per": 1000,
        "dimensions": {"family": "tool_calls", "tool_type": "container"},
    },
}
_UNIT_OF_RATE = {unit["price_key"]: name for name, unit in _UNITS.items()}
_WHOLES = {
    name: frozenset(
        other
        for other, whole in _UNITS.items()
        if other != name and whole["dimensions"].items() <= unit["dimensions"].items()
    )
    for name, unit in _UNITS.items()
}
"""For each unit, the units whose counts include it: a cache read is also an input token."""
_KINDS = {
    "cache_read_tokens": "cache_read",
    "cache_write_tokens": "cache_write",
    "output_reasoning_tokens": "reasoning",
    "input_tokens": "input",
    "output_tokens": "output",
}
"""What a cost is split into, narrowest first. Fees for tools and requests are `other`."""


_SIZES = ("context_tokens", "requests")
"""Counts that say how to price the others."""


def _kind(unit: str) -> str:
    return next((kind for of, kind in _KINDS.items() if of == unit or of in _WHOLES[unit]), "other")


def scaled(rate: Rate, factor: Decimal) -> Rate:
    if isinstance(rate, Decimal):
        return rate * factor
    return TieredPrices(rate.base * factor, [Tier(t.start, t.price * factor) for t in rate.tiers])


class _Line(NamedTuple):
    unit: str
    rate: Rate
    per: int
    wholes: tuple[str, ...]
    kind: str


class RateCard:
    def __init__(
        self, rates: Mapping[str, Rate], gaps: tuple[str, ...] = (), apart: tuple[str, ...] = ()
    ) -> None:
        """`gaps` are true of any use. `apart` are units that need a rate of their own."""
        self.rates = {name: rate for name, rate in rates.items() if name in _UNIT_OF_RATE}
        self._gaps = gaps
        tiered = (rate for rate in self.rates.values() if isinstance(rate, TieredPrices))
        self.tier_starts = {tier.start for rate in tiered for tier in rate.tiers}
        units = {_UNIT_OF_RATE[name]: rate for name, rate in self.rates.items()}
        self._lines = [
            _Line(
                unit,
                units[unit],
                _UNITS[unit]["per"],
                tuple(_WHOLES[unit] & units.keys()),
                _kind(unit),
            )
            for unit in sorted(units, key=lambda unit: len(_WHOLES[unit]), reverse=True)
        ]
        self._covered = {
            unit
            for unit, wholes in _WHOLES.items()
            if unit in units or (unit not in apart and not wholes.isdisjoint(units))
        }
        if "input_audio_seconds" in units:
            self._covered.add("audio_seconds")
        if units.keys() <= {"requests"}:  # a flat price, or none at all, covers any use
            self._covered.update(_UNITS)

    def cost(self, counts: Mapping[str, int]) -> Decimal | None:
        costs = self.costs(counts)
        return None if costs is None else sum(costs.values(), Decimal(0))

    def costs(self, counts: Mapping[str, int]) -> dict[str, Decimal] | None:
        """By kind, each token once, at the narrowest rate that fits. None if no rate fits any."""
        if counts and self._covered.isdisjoint(counts):
            return None
        size = counts.get("context_tokens") or counts.get("input_tokens", 0)
        left = {"requests": 1, **counts}
        costs: dict[str, Decimal] = {}
        for unit, rate, per, wholes, kind in self._lines:
            count = left.get(unit, 0)
            if count > 0:
                for whole in wholes:  # real answers have parts that exceed their whole
                    if whole in counts:
                        count = min(count, left[whole])
                each = rate if isinstance(rate, Decimal) else _at(rate, size)
                cost = each * count / per
                if unit == "output_tokens" and "reasoning" not in costs:
                    thought = min(counts.get("output_reasoning_tokens", 0), count)
                    if thought > 0:
                        costs["reasoning"] = each * thought / per
                        cost -= costs["reasoning"]
                costs[kind] = costs[kind] + cost if kind in costs else cost
                for whole in wholes:
                    left[whole] = left.get(whole, 0) - count
        return costs

    def uncached_cost(self, counts: Mapping[str, int]) -> Decimal | None:
        """What the same tokens would cost if none were read from a cache, or written to one."""
        return self.cost({unit: n for unit, n in counts.items() if not unit.startswith("cache_")})

    def gaps(self, counts: Mapping[str, int]) -> list[str]:
        return [
            *self._gaps,
            *(unit for unit in counts if unit not in self._covered and unit not in _SIZES),
        ]


def _at(rate: TieredPrices, size: int) -> Decimal:
    return next((tier.price for tier in reversed(rate.tiers) if size > tier.start), rate.base)
