"""What the shared ledger costs: the proxy's CPU with it and without, and the servers' own."""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from bench import gateways
from bench.gateways import Gateway, load
from bench.panels import relaying
from bench.workloads import REQUESTS_A_TURN, TURNS, request_us
from tests.harness.clickhouse import ClickHouse
from tests.harness.valkey import Valkey

_PACED_S = 20


def _paced_us(proxy: Gateway, others: list[Gateway]) -> list[float]:
    """At about 40 requests a second, where no two share a commit or a round trip."""
    before = [each.cpu_s() for each in (proxy, *others)]
    with relaying(proxy.port) as took:
        time.sleep(_PACED_S)
    proxy.finish()
    used = (each.cpu_s() - start for each, start in zip((proxy, *others), before, strict=True))
    return [cpu_s / len(took) * 1e6 for cpu_s in used]


def _ratio(name: str, rounds: list[list[float]]) -> None:
    ratios = [shared / base for base, shared in rounds]
    base, shared = map(median, zip(*rounds, strict=True))
    print(
        f"{name:<58}{base:6.0f} us, {shared:6.0f} us shared: "
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def measure(stack: contextlib.ExitStack, rounds: int) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (folder / "store").mkdir()
    clickhouse, valkey = ClickHouse(folder / "store"), Valkey(folder)
    for server in (clickhouse, valkey):
        stack.callback(server.kill)
    servers = [Gateway("", 0, psutil.Process(s.start().process.pid)) for s in (valkey, clickhouse)]
    upstream = f"http://127.0.0.1:{stack.enter_context(gateways.provider()).port}"
    urls = 'clickhouse.url = "{}"\n'.format
    embedded, remote, shared = (
        stack.enter_context(gateways.meterhouse(upstream, settings=settings))
        for settings in (
            "",
            urls(clickhouse.url("alone")),
            urls(clickhouse.url("shared")) + f'valkey.url = "{valkey.url}"\n',
        )
    )
    for proxy in (embedded, remote, shared):
        load(proxy, 2000)
        proxy.finish()
    times = [request_us((embedded, remote, shared)) for _ in range(rounds)]
    _ratio("32 connections, against one process on a ClickHouse server", [t[1:] for t in times])
    _ratio("32 connections, against one process with the embedded store", [t[::2] for t in times])

    before = [server.cpu_s() for server in servers]
    request_us([shared])
    busy = [
        (s.cpu_s() - b) / (TURNS * REQUESTS_A_TURN) * 1e6
        for s, b in zip(servers, before, strict=True)
    ]
    print("32 connections: Valkey {:.0f} us, ClickHouse {:.0f} us".format(*busy))
    paced = [(_paced_us(remote, []), _paced_us(shared, servers)) for _ in range(2)]
    _ratio(
        "40 a second, against one process on a ClickHouse server", [[a[0], b[0]] for a, b in paced]
    )
    print("40 a second: Valkey {:.0f} us, ClickHouse {:.0f} us".format(*paced[-1][1][1:]))
    stored = clickhouse.query(
        "SELECT round(sum(bytes_on_disk) / sumIf(rows, table = 'requests')) "
        "FROM system.parts WHERE active AND database = 'shared'"
    )
    print(f"A worker's memory: {shared.memory_mib():.0f} MiB. A record on disk: {stored} bytes.")
    valkey.command("EVAL", _FILL, 0)
    print(f"Valkey, for a counter or a mark: {', '.join(map(str, _sizes(valkey)))} bytes.")


_FILL = "for n = 1, 100000 do redis.call('HSET', 'counters', 'user-' .. n, 1234567890 + n) end"


def _sizes(valkey: Valkey) -> tuple[int, int]:
    mark = f"meterhouse:mark:thing:{'0' * 32}"
    valkey.command("SET", mark, "Pa-key-name", "EX", 999)
    counters = valkey.command("MEMORY USAGE", "counters", "SAMPLES", 0)
    return counters // 100_000, valkey.command("MEMORY USAGE", mark)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cluster", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    with contextlib.ExitStack() as stack:
        measure(stack, parser.parse_args().rounds)


if __name__ == "__main__":
    main()
