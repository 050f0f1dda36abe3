"""Runs each workload on each gateway in turn, round after round, and prints the medians."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from statistics import median

from bench import gateways
from bench.gateways import Gateway, load
from bench.load import CONNECTIONS, Conversation, callers, send

TURNS = 5
"""The gateways take turns within a round too, since a shared machine's speed drifts in seconds."""
REQUESTS_A_TURN = 1000
AGENTS, AGENT_TURNS = 8, 50
SHORT_STREAM, LONG_STREAM = 10, 160


def request_us(pair: Sequence[Gateway]) -> list[float]:
    before = [gateway.cpu_s() for gateway in pair]
    for _ in range(TURNS):
        for gateway in pair:
            load(gateway, REQUESTS_A_TURN)
    for gateway in pair:
        gateway.finish()
    used = (gateway.cpu_s() - start for gateway, start in zip(pair, before, strict=True))
    return [cpu_s / (TURNS * REQUESTS_A_TURN) * 1e6 for cpu_s in used]


def turn_us(pair: Sequence[Gateway]) -> list[float]:
    """A conversation's first request is left out, since all of it is new."""
    used = [-gateway.cpu_s() for gateway in pair]
    for _ in range(TURNS):
        for place, gateway in enumerate(pair):
            each = islice(callers(gateway.keys, gateway.users), AGENTS)
            agents = [(Conversation(), headers) for headers in each]
            requests = [(a.next_turn(), own) for _ in range(1 + AGENT_TURNS) for a, own in agents]
            used[place] += gateway.cpu_s()
            send(gateway.port, iter(requests[:AGENTS]), AGENTS // 2, None)
            used[place] -= gateway.cpu_s()
            send(gateway.port, iter(requests[AGENTS:]), AGENTS // 2, None)
    for place, gateway in enumerate(pair):
        gateway.finish()
        used[place] += gateway.cpu_s()
    return [cpu_s / (TURNS * AGENTS * AGENT_TURNS) * 1e6 for cpu_s in used]


def chunk_us(pair: Sequence[Gateway]) -> list[float]:
    further = [0.0] * len(pair)
    for _ in range(TURNS):
        for chunks, sign in ((SHORT_STREAM, -1), (LONG_STREAM, 1)):
            for place, gateway in enumerate(pair):
                before = gateway.cpu_s()
                load(gateway, CONNECTIONS, chunks)
                gateway.finish()
                further[place] += sign * (gateway.cpu_s() - before)
    return [cpu_s / (TURNS * CONNECTIONS * (LONG_STREAM - SHORT_STREAM)) * 1e6 for cpu_s in further]


Measure = Callable[[Sequence[Gateway]], list[float]]
Start = Callable[[str], AbstractContextManager[Gateway]]

_BLIND = partial(gateways.meterhouse, settings="insights = false\n")
_CROWDED = partial(gateways.meterhouse, keys=10_000, users=100_000)
WORKLOADS: dict[str, tuple[Measure, Start, Start]] = {
    "request": (request_us, gateways.floor, partial(gateways.meterhouse, keys=0)),
    "governed": (request_us, gateways.floor, gateways.meterhouse),
    "turn": (turn_us, gateways.floor, gateways.meterhouse),
    "insights": (request_us, _BLIND, gateways.meterhouse),
    "insights-turn": (turn_us, _BLIND, gateways.meterhouse),
    "chunk": (chunk_us, gateways.floor, gateways.meterhouse),
    "crowd": (request_us, gateways.meterhouse, _CROWDED),
}
"""What is measured, on what for a base, and on what to compare with that."""


def _compare(name: str, upstream: str, rounds: int) -> str:
    measure, start_base, start_other = WORKLOADS[name]
    with start_base(upstream) as base, start_other(upstream) as other:
        for gateway in (base, other):
            load(gateway, 2000)
            gateway.finish()
        pairs = [measure((base, other)) for _ in range(rounds)]
        memory = other.memory_mib()
    bases, others = zip(*pairs, strict=True)
    ratios = [second / first for first, second in pairs]
    return (
        f"{name:<13}  {median(bases):8.1f}  {median(others):8.1f}  {memory:5.0f}  "
        f"{median(ratios):5.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    arguments = parser.parse_args()
    print("Workload       Base, us  Ours, us    MiB  Ratio")
    with gateways.provider() as provider:
        for name in arguments.only or WORKLOADS:
            print(_compare(name, f"http://127.0.0.1:{provider.port}", arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
