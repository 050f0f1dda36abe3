"""Asks the running server, or opens the data folder when none is running."""

import asyncio
import http.client
import json
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode, urlsplit

from proxy.config.settings import Settings
from proxy.failures import Failure
from proxy.ledger.folder import DataFolder, FolderBusy, ServerNote
from proxy.problem import Problem

_BUSY_WAIT_S = 30
_ANSWER_WAIT_S = 300


class NoData(Problem):
    """The proxy has never run on this data folder."""


class ServerGone(Problem):
    pass


def ask(settings: Settings, path: str, params: Mapping[str, str] | None = None) -> dict[str, Any]:
    folder, params = DataFolder(settings.data_dir), params or {}
    if not folder.ledger.exists() and not folder.path.is_file() and not settings.clickhouse.url:
        raise NoData(f"the proxy has never run on the data folder {folder.path}")
    deadline = time.monotonic() + _BUSY_WAIT_S
    while True:
        try:
            folder.lock("reading")
        except FolderBusy:
            # Whoever has it may be a server that is starting or stopping, or another command.
            try:
                return ask_server(folder.server(), path, params)
            except ServerGone:
                if time.monotonic() < deadline:
                    time.sleep(0.1)
                    continue
            raise
        return asyncio.run(_ask_books(settings, folder, path, params))


def ask_server(note: ServerNote | None, path: str, params: Mapping[str, str]) -> dict[str, Any]:
    if note is None:
        raise ServerGone("the proxy is not running")
    connection = http.client.HTTPConnection(urlsplit(note.url).netloc, timeout=_ANSWER_WAIT_S)
    try:
        target = f"/meterhouse/api/{path}?{urlencode(params, errors='replace')}"
        connection.request("GET", target, headers={"Authorization": f"Bearer {note.token}"})
        response = connection.getresponse()
        answer: dict[str, Any] = json.load(response)
    except (OSError, http.client.HTTPException, ValueError):
        raise ServerGone(f"the proxy at {note.url} does not answer") from None
    finally:
        connection.close()
    if response.status == 401:
        raise ServerGone(f"another proxy is at {note.url}")
    if response.status >= 400:
        raise Problem(answer["error"]["message"])
    return answer


async def _ask_books(
    settings: Settings, folder: DataFolder, path: str, params: Mapping[str, str]
) -> dict[str, Any]:
    from analytics.errors import StoreError
    from analytics.shipper import SourceError
    from proxy.admin.api import Question, answer
    from proxy.books import open_books

    async with open_books(settings, folder) as books:
        try:
            await books.shipper.flush()
            return await answer(books, Question("GET", path, params))
        except (Failure, StoreError, SourceError) as error:
            raise Problem(str(error)) from None
