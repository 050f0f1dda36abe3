"""Work that goes on beside the requests."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any

Chore = Coroutine[Any, Any, None]


@contextlib.asynccontextmanager
async def running(chores: list[Chore]) -> AsyncIterator[None]:
    """If a chore dies, so does the process, rather than run on without it."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(chore) for chore in chores]
        yield
        for task in tasks:
            task.cancel()
