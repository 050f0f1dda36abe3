"""Many callers at once, and the sums that must agree afterwards."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from tests.harness.process import eventually


def together(count, call):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))


def charged(records):
    """By budget and subject."""
    sums = Counter()
    for charge in (charge for record in records for charge in record["charges"]):
        sums[charge["budget"], charge["subject"]] += Decimal(charge["usd"])
    return sums


def counters(proxy):
    """What is spent, by budget and subject, or None while anything is held."""
    answer = proxy.admin("budgets", limit=1000)
    rows = answer.json["budgets"] if answer.status == 200 else [{"held_usd": 1}]
    if any(Decimal(row["held_usd"]) for row in rows):
        return None
    return +Counter({(row["name"], row["subject"]): Decimal(row["spent_usd"]) for row in rows})


def wait_for_valkey(state, *proxies):
    for proxy in proxies:
        eventually(lambda proxy=proxy: proxy.ready()["valkey"]["state"] == state)
