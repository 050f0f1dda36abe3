"""Memory: over many requests, and for each open stream."""

import threading
import time

from bench.gateways import Meterhouse, load
from bench.load import send, small_request

REQUESTS, STREAMS = 200_000, 2000
_WARM_UP, _STEP = 20_000, 5000


def memory(proxy: Meterhouse) -> str:
    levels = []
    for _ in range((_WARM_UP + REQUESTS) // _STEP):
        load(proxy, _STEP)
        levels.append(proxy.memory_mib())
    warm, later = levels[_WARM_UP // _STEP - 1], levels[_WARM_UP // _STEP :]
    return (
        f"{warm:.0f} MiB after {_WARM_UP:,} requests, and {later[-1]:.0f} after {REQUESTS:,} more "
        f"({later[-1] / warm:.2f}); between, {min(later):.0f} to {max(later):.0f}"
    )


def streams(proxy: Meterhouse) -> str:
    """Each has a chunk a second, for 15 seconds. `send` raises if any is not whole."""
    proxy.finish()
    before, peak = proxy.memory_mib(), (0, 0.0)
    slow = ({"x-pace-s": "1"} | own for own in proxy.callers())
    requests = zip([small_request(15) for _ in range(STREAMS)], slow, strict=False)
    whole: list[float] = []
    thread = threading.Thread(target=lambda: whole.extend(send(proxy.port, requests, STREAMS, 15)))
    thread.start()
    while thread.is_alive():
        peak = max(peak, (proxy.get("ready")["parts"]["proxy"]["in_flight"], proxy.memory_mib()))
        time.sleep(0.5)
    each_kb = (peak[1] - before) * 2**20 / 1000 / peak[0]
    return f"{peak[0]:,} open at once, {len(whole):,} whole, {each_kb:.0f} KB each"
