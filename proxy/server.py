"""Starts the proxy, runs it, and stops it without losing anything."""

import asyncio
import contextlib
import gc
import logging
import secrets
import signal
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any

from aiohttp import web

from analytics.errors import NewerSchemaError, StoreError
from proxy.admin.http import PREFIX, Admin
from proxy.books import Books, open_books
from proxy.config.settings import Settings
from proxy.ledger.folder import DataFolder, FolderBusy, ServerNote
from proxy.listening import BACKLOG, HttpServer, allow_many_connections, bind, local_url
from proxy.metering import tokens
from proxy.pipeline.handler import handle
from proxy.pipeline.traffic import Traffic
from proxy.problem import Problem
from proxy.services import Services, open_services

log = logging.getLogger("meterhouse")

_LOCK_WAIT_S = 30
_STORE_WAIT_S = 5


async def serve(settings: Settings, on_ready: Callable[[str], None]) -> None:
    check_exposure(settings)
    allow_many_connections()
    with bind(settings.listen) as listener:
        folder = await _lock(DataFolder(settings.data_dir))
        async with (
            open_books(settings, folder) as books,
            open_services(settings, books) as services,
        ):
            await asyncio.gather(
                _open_store(books, settings),
                asyncio.to_thread(tokens.load, tokens.DEFAULT_ENCODING),
            )
            await _run(services, listener, on_ready)
            await books.ship(_STORE_WAIT_S)


def check_exposure(settings: Settings) -> None:
    if not settings.listen.is_loopback and not settings.allow_anonymous:
        raise Problem(
            f"listening on {settings.listen} would let anyone who can reach it call your "
            "upstreams: set allow_anonymous = true if that is meant"
        )


async def _lock(folder: DataFolder) -> DataFolder:
    """A command such as `report` has the folder only for a moment, so wait for it."""
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            folder.lock("serve")
        except FolderBusy as busy:
            if busy.by_server or time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.1)
        else:
            return folder


async def _open_store(books: Books, settings: Settings) -> None:
    """A server that is down can come back. An embedded store that won't open needs a person."""
    is_remote = settings.clickhouse.url is not None
    try:
        await asyncio.wait_for(books.store.open(), _STORE_WAIT_S if is_remote else None)
    except (StoreError, TimeoutError) as error:
        if isinstance(error, NewerSchemaError) or not is_remote:
            raise Problem(str(error)) from None


async def _run(
    services: Services, listener: socket.socket, on_ready: Callable[[str], None]
) -> None:
    settings, books, traffic = services.settings, services.books, Traffic()
    note = ServerNote(local_url(listener), secrets.token_urlsafe(32))
    configured = settings.admin_token and settings.admin_token.get_secret_value()
    admin = Admin(books, traffic, [configured or books.folder.secret("admin_token"), note.token])
    books.folder.announce(note)

    def dispatch(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        if request.raw_path.startswith(PREFIX):
            return admin.handle(request)
        return handle(request, services, traffic)

    loop, stops = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stops.put_nowait, number)
    chores = [traffic.watch(), books.database.maintain(), books.shipper.run()]
    if settings.price_list.refresh:
        chores.append(services.pricer.price_list.keep_fresh(settings.price_list))
    http = HttpServer(dispatch, traffic.connection_lost)
    async with _running(chores):
        server = await loop.create_server(http, sock=listener, backlog=BACKLOG)
        gc.freeze()  # the price list and the modules never need collecting
        gc.set_threshold(20_000)
        on_ready(note.url)
        await stops.get()
        await _drain(traffic, http, settings.drain_s, stops)
        server.close()
        await http.shutdown(timeout=0.1)


@contextlib.asynccontextmanager
async def _running(chores: list[Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    """If a chore dies, so does the process, rather than run on without it."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(chore) for chore in chores]
        yield
        for task in tasks:
            task.cancel()


async def _drain(
    traffic: Traffic, http: HttpServer, drain_s: float, stops: asyncio.Queue[int]
) -> None:
    traffic.draining = True
    if len(traffic):
        log.info("Waiting for %d requests. Signal again to cut them off.", len(traffic))
    deadline = time.monotonic() + drain_s
    while (len(traffic) or http.has_unsent_bytes) and stops.empty() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    while len(traffic):
        traffic.abort_all()
        await asyncio.sleep(0.1)
