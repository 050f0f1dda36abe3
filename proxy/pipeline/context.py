"""All that is known of one request."""

import asyncio
import os
import re
import time
from datetime import UTC, datetime
from time import monotonic

from aiohttp import ClientResponse, web

from analytics.record import Stage
from proxy.caller import Caller
from proxy.dialects.body import Body
from proxy.dialects.endpoints import Endpoint
from proxy.dialects.facts import Ask
from proxy.dialects.framing import Framer
from proxy.dialects.reading import Reading
from proxy.failures import Failure
from proxy.metering.counting import Counted
from proxy.services import Services
from proxy.upstreams.addressing import Address
from proxy.upstreams.upstream import Target

CALLER_SILENCE_S = 60
"""How long a caller may stall while it sends a body."""

_TRACEPARENT = re.compile(r"(?!ff)[\da-f]{2}-(?!0{32})([\da-f]{32})-([\da-f]{16})-([\da-f]{2})")
_NO_ASK = Ask()
_NOT_COUNTED = Counted(0, {})


class Call:
    """One attempt on a target."""

    answer: ClientResponse | None = None
    status = 0
    error = ""
    ended = 0.0
    sent = False
    """Whether the upstream may have the request, and so may bill it."""
    hides_usage = False
    closing = False
    """Whether the stream's closing event has come."""
    remembered = False
    already_paid = False
    new_containers = 0

    def __init__(self, target: Target, reading: Reading) -> None:
        self.target = target
        self.reading = reading
        self.started = monotonic()
        self.edits: list[str] = []


class Context:
    # Set by `authenticate`.
    caller: Caller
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
    # Set by `route`.
    targets: list[Target]
    # Set by `call`.
    slot: int | None = None
    """Where the journal keeps this request's opening."""
    reopen_at = 0.0
    # Set by `relay`.
    response: web.StreamResponse | None = None
    framer: Framer | None = None
    held = b""
    """The end of the answer, which waits until the record is safe."""
    first_token_at: float | None = None
    # Set by `settle`.
    cost_usd: str | None = None

    failure: Failure | None = None
    hung_up = False
    runs_to_end = False
    """Whether the call goes on without its caller, so that its true usage is learned."""

    def __init__(self, request: web.BaseRequest, services: Services) -> None:
        self.request = request
        self.services = services
        self.started = self._entered = monotonic()
        self.silence_s: float = CALLER_SILENCE_S
        self.heard = self.started
        """When bytes last moved."""
        self.stage = "authenticate"
        self.stages: list[Stage] = []
        self.calls: list[Call] = []
        self._task: asyncio.Task[object] | None = None
        self._abort: Failure | None = None

        now, chance = time.time(), os.urandom(33).hex()
        self.time = datetime.fromtimestamp(now, UTC)
        self.id = f"{int(now * 1e6):014x}{chance[:18]}"
        self.span_id = chance[18:34]
        given = _TRACEPARENT.match(request.headers.get("traceparent", ""))
        self.trace_id, self.parent_id, self.trace_flags = (
            given.groups() if given else (chance[34:], "", "01")
        )

    def enter(self, stage: str) -> None:
        """End one stage's clock, and start the next one's."""
        now = monotonic()
        self.stages.append(self.timed(self.stage, self._entered, now))
        self.stage, self._entered = stage, now

    def timed(self, name: str, start: float, end: float) -> Stage:
        return Stage(name, milliseconds(start - self.started), milliseconds(end - start))

    def abort(self, failure: Failure) -> None:
        """Raise `failure` at whatever the request is waiting for, if it is in a `with ctx:`."""
        if self._task and self._abort is None:
            self._abort = failure
            self._task.cancel()

    def __enter__(self) -> None:
        self._task = asyncio.current_task()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task, failure, self._task, self._abort = self._task, self._abort, None, None
        if task and failure:
            task.uncancel()
            raise failure from None


def milliseconds(seconds: float) -> float:
    return int(seconds * 1e6) / 1000
