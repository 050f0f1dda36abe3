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
from proxy.admin.http import Admin, is_admin
from proxy.books import Books, open_books
from proxy.config.settings import Settings
from proxy.ledger.folder import DataFolder, FolderBusy, ServerNote
from proxy.listening import BACKLOG, HttpServer, allow_many_connections, bind, local_url
from proxy.metering import tokens
from proxy.pipeline.handler import handle
from proxy.pipeline.traffic import Traffic
from proxy.problem import Problem
from proxy.runtime import Runtime, check_exposure
from proxy.upstreams.local import LocalModel, check_installed

log = logging.getLogger("meterhouse")

_LOCK_WAIT_S = 30
_STORE_WAIT_S = 5


async def serve(
    settings: Settings, load: Callable[[], Settings], on_ready: Callable[[str, Runtime], None]
) -> None:
    """`load` reads the configuration again, for SIGHUP."""
    folder = DataFolder(settings.data_dir)
    check_exposure(settings, folder.keys_required.exists())
    if settings.local:
        check_installed()
    allow_many_connections()
    reloads = asyncio.Event()
    with bind(settings.listen) as listener:
        async with open_books(settings, await _lock(folder)) as books:
            await asyncio.gather(
                _open_store(books, settings),
                asyncio.to_thread(tokens.load, tokens.DEFAULT_ENCODING),
            )
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloads.set)
            runtime = Runtime(
                books, LocalModel(settings.local, folder.path) if settings.local else None
            )
            await runtime.apply(settings)
            await _run(runtime, listener, _reload_on(reloads, runtime, load), on_ready)
            await runtime.close()
            await books.ship(_STORE_WAIT_S)


async def _reload_on(asked: asyncio.Event, runtime: Runtime, load: Callable[[], Settings]) -> None:
    while await asked.wait():
        asked.clear()
        await runtime.reload(load)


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
    runtime: Runtime,
    listener: socket.socket,
    reloading: Coroutine[Any, Any, None],
    on_ready: Callable[[str, Runtime], None],
) -> None:
    books, traffic = runtime.books, runtime.traffic
    note = ServerNote(local_url(listener), secrets.token_urlsafe(32))
    admin = Admin(runtime, note.token)
    books.folder.announce(note)

    def dispatch(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        if is_admin(request.raw_path):
            return admin.handle(request)
        return handle(request, runtime.services, traffic)

    loop, stops = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stops.put_nowait, number)
    chores = [traffic.watch(), books.database.maintain(), books.shipper.run(), reloading]
    chores += [runtime.keep_time(), runtime.deliver_alerts(), runtime.finish_catching_up()]
    chores.append(runtime.keep_gauges_current())
    if (price_list := runtime.services.settings.price_list).refresh:
        chores.append(runtime.price_list.keep_fresh(price_list))
    if runtime.services.settings.clickhouse.url:
        chores.append(books.publisher.run())
    if runtime.local:
        chores.append(runtime.local.supervise())
    http = HttpServer(dispatch, traffic.connection_lost)
    async with _running(chores):
        server = await loop.create_server(http, sock=listener, backlog=BACKLOG)
        gc.freeze()  # the price list and the modules never need collecting
        gc.set_threshold(20_000)
        on_ready(note.url, runtime)
        await stops.get()
        await _drain(traffic, http, runtime.services.settings.drain_s, stops)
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
