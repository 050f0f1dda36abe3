"""What providers keep and can be asked for again: who made each thing, and whether it is paid for.

That is stored responses, batches and containers. They are known by a digest of upstream and id.
"""

from hashlib import blake2b
from typing import NamedTuple

import msgspec

from proxy.caller import Caller
from proxy.ledger.database import Database


class _Row(NamedTuple):
    owner: str
    unpaid: bytes | None
    """The caller who made it, for as long as it has not been charged."""


class StoredThings:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._uncommitted: dict[bytes, _Row] = {}

    def add(self, upstream: str, thing: str, maker: Caller, paid: bool) -> None:
        unpaid = None if paid else msgspec.json.encode(maker)
        self._put(_digest(upstream, thing), _Row(maker.key, unpaid))

    def owner(self, upstream: str, thing: str) -> str | None:
        row = self._get(_digest(upstream, thing))
        return row.owner if row else None

    def claim(self, upstream: str, thing: str, reader: Caller) -> Caller | None:
        """Mark a thing as paid for. Returns who is to pay, or None if someone already has."""
        digest = _digest(upstream, thing)
        row = self._get(digest)
        if row and row.unpaid is None:
            return None
        payer = msgspec.json.decode(row.unpaid, type=Caller) if row and row.unpaid else reader
        self._put(digest, _Row(payer.key, None))
        return payer

    def _get(self, digest: bytes) -> _Row | None:
        if digest in self._uncommitted:
            return self._uncommitted[digest]
        rows = self._database.read("SELECT owner, unpaid FROM stored WHERE digest = ?", digest)
        return _Row(*rows[0]) if rows else None

    def _put(self, digest: bytes, row: _Row) -> None:
        if not self._uncommitted:
            self._database.after_commit(self._uncommitted.clear)
        self._uncommitted[digest] = row
        self._database.write("REPLACE INTO stored VALUES (?, ?, ?)", digest, *row)


def _digest(upstream: str, thing: str) -> bytes:
    return blake2b(f"{upstream}/{thing}".encode(errors="replace"), digest_size=16).digest()
