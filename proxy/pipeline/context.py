"""All that is known of one request."""

import asyncio
import math
import random
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from time import monotonic
from types import MappingProxyType
from typing import NamedTuple

from aiohttp import web

from analytics.record import Attempt, Stage
from proxy.caller import Caller
from proxy.dialects.body import Body
from proxy.dialects.endpoints import Endpoint
from proxy.dialects.facts import Ask
from proxy.dialects.framing import Framer
from proxy.dialects.reach import Reach
from proxy.dialects.reading import CHARACTERS_PER_TOKEN, Reading
from proxy.dialects.translation.writer import Writer
from proxy.failures import Failure
from proxy.insights.loops import Loop
from proxy.ledger.stored import Maker
from proxy.metering.counting import Counted
from proxy.metering.pricing import Price
from proxy.policy.budget import Budget
from proxy.policy.holds import Hold
from proxy.policy.keys import Key
from proxy.policy.limits import Lease
from proxy.policy.matching import Facts, facts_of
from proxy.policy.safety import SafetyRule, StreamScanner
from proxy.services import Services
from proxy.telemetry.tracing import TraceIds
from proxy.upstreams.addressing import Address
from proxy.upstreams.exchange import Exchange
from proxy.upstreams.health import TargetHealth
from proxy.upstreams.retrying import Setback
from proxy.upstreams.routes import Route
from proxy.upstreams.upstream import Target, Upstream

CALLER_SILENCE_S = 60
"""How long a caller may stall while it sends a body."""

_TRACEPARENT = re.compile(
    r"(?!ff)[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})", re.ASCII
)
_chance = random.Random()
_NO_ASK = Ask()
_NOT_COUNTED = Counted(0, {})


class Bill(NamedTuple):
    attempt: Attempt
    price: Price
    charged: int
    """The nano-dollars that its budgets are charged."""


class Call:
    """One attempt on a target."""

    reach: Reach | None = None
    hold: Hold | None = None
    lease: Lease | None = None
    answer: Exchange | None = None
    framer: type[Framer] | None = None
    early = b""
    """What was read of the answer before the relay began."""
    is_whole = False
    """Whether that is all of it."""
    setback: Setback | None = None
    failure: Failure | None = None
    """Why there is no answer."""
    bill: Bill | None = None
    """Set when the attempt has ended, and been charged."""
    held: int | None = None
    """What its cost is compared with for an overshoot, if a hard budget held anything."""
    status = 0
    error = ""
    connected = ended = 0.0
    sent = False
    """Whether the upstream may have the request, and so may bill it."""
    hides_usage = False
    writer: Writer | None = None
    """Translates the answer, if the request was."""
    has_data = False
    """Whether the stream has had more than comments."""
    closing = False
    """Whether the stream's closing event has come."""
    remembered = False
    deferred = False
    """Whether it made something that is paid for when its usage is first seen."""
    already_paid = False
    orphaned: Maker | None = None
    """Who made the thing that this call deletes, if its usage was never seen."""
    new_containers = 0

    def __init__(self, target: Target, reading: Reading, health: TargetHealth) -> None:
        self.target = target
        self.health = health
        self.reading = reading
        self.started = monotonic()
        self.edits: list[str] = []


class Context:
    # Set by `authenticate`.
    caller: Caller
    key: Key | None = None
    keys_sent: tuple[str, ...] = ()
    credentials: list[str]
    """The caller's own, for its provider."""
    # Set by `parse`.
    endpoint: Endpoint
    address: Address
    ask = _NO_ASK
    data: bytes | None = None
    """The body as it came, or None for an upload, which is not kept."""
    body: Body | None = None
    size = 0
    # Set by `tokenize`.
    counted = _NOT_COUNTED
    counting: asyncio.Future[Counted] | None = None
    counted_at = 0.0
    """When a count that ran beside the later stages ended."""
    # Set by `route`.
    targets: list[Target]
    route: Route | None = None
    owner: str | None = None
    """The key that made the stored thing that it asks for."""
    subscribed_at: Upstream | None = None
    """Where the caller's flat-rate login counts. Any other upstream bills real money."""
    last_resort: Target | None = None
    """The local model, where no route names it. It stands in for failures, not for refusals."""
    session: int | None = None
    """What the health table knows its session by, if that is kept on one target."""
    # Set by `admit`.
    reach: tuple[Target, Reach] | None = None
    lease: Lease | None = None
    digest: int | None = None
    """Of the caller and the whole request, unless that is an SDK's retry."""
    answered_before = 0
    loop_after = 0
    """How many repeats make a loop, if it is a request that could be in one."""
    loop: Loop | None = None
    flags: tuple[str, ...] = ()
    screened: Mapping[SafetyRule, bool] = MappingProxyType({})
    # Set by `call`.
    passed_over = ""
    """Why the first target didn't answer, if it didn't."""
    diverted_by: tuple[Budget, ...] = ()
    is_final = False
    """Whether the caller's SDK should add no retries to ours."""
    slot: int | None = None
    """Where the journal keeps this request's opening."""
    reopen_at = 0.0
    # Set by `relay`.
    response: web.StreamResponse | None = None
    framer: Framer | None = None
    held = b""
    """The end of the answer, which waits until the record is safe."""
    scanner: StreamScanner | None = None
    first_token_at: float | None = None
    # Set by `settle`.
    cost_usd: str | None = None
    reviewed_parts = 0
    """How many parts of its prompt were in the request before it too."""

    failure: Failure | None = None
    hung_up = False
    runs_to_end = False
    """Whether the call goes on without its caller, so that its true usage is learned."""

    def __init__(self, request: web.BaseRequest, services: Services, run: str = "") -> None:
        self.run = run
        self.request = request
        self.services = services
        self.started = monotonic()
        self.silence_s: float = CALLER_SILENCE_S
        self.heard = self.started
        """When bytes last moved."""
        self._entered = [("authenticate", self.started)]
        self.calls: list[Call] = []
        """The last is the one whose answer the caller gets."""
        self._task = asyncio.current_task()
        self._depth = 0
        self._abort: Failure | None = None

        now, chance = time.time(), _chance.randbytes(32).hex()
        self.time = datetime.fromtimestamp(now, UTC)
        self.id = f"{int(now * 1e6):014x}{chance[:18]}"
        given = _TRACEPARENT.match(request.headers.get("traceparent", ""))
        trace, parent, flags = given.groups() if given else (chance[32:], "", "01")
        self.trace = TraceIds(trace, parent, chance[18:32], flags)
        if tracing := services.telemetry.tracing:
            self.trace = tracing.sample(self.trace)

    @property
    def input_estimate(self) -> int:
        return self.counted.total or self.size // CHARACTERS_PER_TOKEN

    @property
    def fallback(self) -> str:
        """Why a target other than the first made the last attempt, if one did."""
        return self.passed_over if self.calls and self.calls[-1].target != self.targets[0] else ""

    def facts(self, target: Target) -> Facts:
        return facts_of(self.caller, target.upstream.name, target.deployed_model)

    def enter(self, stage: str) -> None:
        """End one stage's clock, and start the next one's."""
        self._entered.append((stage, monotonic()))

    def stages(self, now: float) -> list[Stage]:
        stages, zero, end = [], self.started, now
        for name, start in reversed(self._entered):
            if name == "tokenize":
                end = self.counted_at or end
            stages.append(Stage(name, milliseconds(start - zero), milliseconds(end - start)))
            end = start
        return stages[::-1]

    def pause_clock(self) -> None:
        """For a wait of our own making, in which neither side is to blame for the silence."""
        self.heard = math.inf

    def overhead_s(self, now: float) -> float | None:
        """From the body's arrival to the first attempt, and from the start of settling to now."""
        if not self.calls:
            return None
        first = min(call.started for call in self.calls)
        return first - self._entered[2][1] + now - self._entered[-1][1]

    def abort(self, failure: Failure) -> None:
        """Raise `failure` at whatever the request is waiting for, if it is in a `with ctx:`."""
        if self._task and self._depth and self._abort is None:
            self._abort = failure
            self._task.cancel()

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        failure, self._abort = self._abort, None
        self._depth -= 1
        if failure and self._task:
            self._task.uncancel()
            raise failure from None


def milliseconds(seconds: float) -> float:
    return int(seconds * 1e6) / 1000
