"""Runs a handler on aiohttp's low-level server and uvloop, on the port given as an argument."""

import asyncio
import sys
from collections.abc import Awaitable, Callable

import uvloop
from aiohttp import web


def serve(handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
    async def run() -> None:
        loop, port = asyncio.get_running_loop(), int(sys.argv[1])
        await loop.create_server(
            web.Server(handle, access_log=None), "127.0.0.1", port, backlog=4096
        )
        await asyncio.Future()

    uvloop.run(run())
