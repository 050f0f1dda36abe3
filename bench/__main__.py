"""Runs each workload on each gateway in turn, round after round, and prints the medians."""

import argparse
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from statistics import median

from bench import gateways
from bench.gateways import Gateway
from bench.load import callers, send, small_request

CONNECTIONS = 32
REQUESTS = 5000
SHORT_STREAM, LONG_STREAM = 10, 410
STREAMS = 64


def _cpu_s(gateway: Gateway, bodies: list[bytes], chunks: int | None = None) -> float:
    before = gateway.cpu_s()
    requests = zip(bodies, callers(gateway.keys, gateway.users), strict=False)
    send(gateway.port, requests, CONNECTIONS, chunks)
    gateway.finish()
    return gateway.cpu_s() - before


def request_us(gateway: Gateway) -> float:
    return _cpu_s(gateway, [small_request() for _ in range(REQUESTS)]) / REQUESTS * 1e6


def chunk_us(gateway: Gateway) -> float:
    short, long = (
        _cpu_s(gateway, [small_request(stream=True) for _ in range(STREAMS)], chunks)
        for chunks in (SHORT_STREAM, LONG_STREAM)
    )
    return (long - short) / (STREAMS * (LONG_STREAM - SHORT_STREAM)) * 1e6


Measure = Callable[[Gateway], float]
Start = Callable[[str], AbstractContextManager[Gateway]]

_CROWDED = partial(gateways.meterhouse, keys=10_000, users=100_000)
WORKLOADS: dict[str, tuple[Measure, Start, Start]] = {
    "request": (request_us, gateways.floor, partial(gateways.meterhouse, keys=0)),
    "governed": (request_us, gateways.floor, gateways.meterhouse),
    "chunk": (chunk_us, gateways.floor, gateways.meterhouse),
    "crowd": (request_us, gateways.meterhouse, _CROWDED),
}
"""What is measured, on what for a base, and on what to compare with that."""


def _compare(name: str, upstream: str, rounds: int) -> str:
    measure, start_base, start_other = WORKLOADS[name]
    with start_base(upstream) as base, start_other(upstream) as other:
        for gateway in (base, other):
            _cpu_s(gateway, [small_request() for _ in range(2000)])
        pairs = [(measure(base), measure(other)) for _ in range(rounds)]
        memory = other.memory_mib()
    bases, others = zip(*pairs, strict=True)
    ratios = [second / first for first, second in pairs]
    return (
        f"{name:<8}  {median(bases):8.1f}  {median(others):8.1f}  {memory:5.0f}  "
        f"{median(ratios):5.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    arguments = parser.parse_args()
    print("Workload  Base, us  Ours, us    MiB  Ratio")
    with gateways.provider() as provider:
        for name in arguments.only or WORKLOADS:
            print(_compare(name, f"http://127.0.0.1:{provider.port}", arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
