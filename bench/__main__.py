"""Runs each workload on each gateway in turn, round after round, and prints the medians."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from bench import gateways
from bench.gateways import Gateway
from bench.load import send, small_request

CONNECTIONS = 32
REQUESTS = 10_000
SHORT_STREAM, LONG_STREAM = 10, 410
STREAMS = 64


def _cpu_s(gateway: Gateway, bodies: list[bytes], chunks: int | None = None) -> float:
    before = gateway.cpu_s()
    send(gateway.port, bodies, CONNECTIONS, chunks)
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


WORKLOADS: dict[str, Callable[[Gateway], float]] = {"request": request_us, "chunk": chunk_us}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, gateways.provider() as provider:
        upstream = f"http://127.0.0.1:{provider.port}"
        with gateways.floor(upstream) as floor, gateways.meterhouse(upstream, Path(folder)) as ours:
            for gateway in (floor, ours):
                _cpu_s(gateway, [small_request() for _ in range(2000)])
            print("CPU for each  floor, us  Meterhouse, us  ratio  (least to most)")
            for name in arguments.only or WORKLOADS:
                measure = WORKLOADS[name]
                rounds = [(measure(floor), measure(ours)) for _ in range(arguments.rounds)]
                floors, owns = zip(*rounds, strict=True)
                ratios = [own / base for base, own in rounds]
                print(
                    f"{name:<12}  {median(floors):9.1f}  {median(owns):14.1f}  "
                    f"{median(ratios):5.2f}  ({min(ratios):.2f} to {max(ratios):.2f})",
                    flush=True,
                )
            print(f"Memory: floor {floor.memory_mib():.0f} MiB, ours {ours.memory_mib():.0f} MiB")


if __name__ == "__main__":
    main()
