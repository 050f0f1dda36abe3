"""A client of Valkey or Redis, and our scripts on it."""

import contextlib
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import certifi
from valkey.asyncio import Valkey
from valkey.exceptions import ResponseError, ValkeyError

from proxy.config.settings import ValkeySettings

BREAKS = (ValkeyError, OSError, TimeoutError)
PREFIX = "meterhouse:"
_EXCHANGE = ("start", "money", "buckets", "marks", "entries", "origins", "run")


def _script(*names: str) -> str:
    return "".join((files(__package__) / "lua" / f"{name}.lua").read_text() for name in names)


class Connection:
    def __init__(self, settings: ValkeySettings, ca_file: Path | None) -> None:
        url = urlsplit(settings.url or "")
        self.name = f"Valkey at {url.netloc.rpartition('@')[2]}"
        self.timeout_s = settings.timeout_s
        ca_file = settings.ca_file or ca_file
        self.client: Any = Valkey(
            host=url.hostname or "",
            port=url.port or 6379,
            db=int(url.path.strip("/") or 0),
            username=unquote(url.username) if url.username else None,
            password=unquote(url.password) if url.password else None,
            ssl=url.scheme in ("rediss", "valkeys"),
            ssl_ca_certs=str(ca_file or certifi.where()),
            ssl_check_hostname=True,
            socket_timeout=settings.timeout_s,
            socket_connect_timeout=settings.timeout_s,
            socket_keepalive=True,
        )
        self.exchange = self.client.register_script(_script(*_EXCHANGE))
        self.generation = self.client.register_script(_script("generation"))

    async def info(self, section: str, name: str) -> str:
        """Empty where the user may not ask."""
        with contextlib.suppress(ResponseError):
            return str((await self.client.info(section)).get(name, ""))
        return ""

    def fault(self, error: BaseException) -> str:
        return f"{self.name}: {(str(error) or 'it gave no answer in time').splitlines()[0][:200]}"

    async def close(self) -> None:
        with contextlib.suppress(*BREAKS):
            await self.client.connection_pool.disconnect()
