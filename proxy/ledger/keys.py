"""Keys that were made or revoked while running, by the SHA-256 digest of their secrets."""

import msgspec

from proxy.ledger.database import Database
from proxy.ledger.folder import DataFolder


class KeyRow(msgspec.Struct, kw_only=True):
    name: str
    source: str
    team: str = ""
    user: str = ""
    tags: dict[str, str] = {}
    models: list[str] | None = None
    upstreams: list[str] | None = None
    created_at: float | None = None
    expires_at: float | None = None
    revoked_at: float | None = None


class KeyTable:
    def __init__(self, database: Database, folder: DataFolder) -> None:
        self._database = database
        self._marker = folder.keys_required
        self.is_marked = self._marker.exists()

    def load(self) -> list[tuple[bytes, KeyRow]]:
        rows = self._database.read("SELECT digest, terms FROM keys")
        return [(digest, msgspec.json.decode(terms, type=KeyRow)) for digest, terms in rows]

    def save(self, digest: bytes, row: KeyRow) -> None:
        self._database.write("REPLACE INTO keys VALUES (?, ?)", digest, msgspec.json.encode(row))

    def mark(self) -> None:
        """Note that a key has been defined, in a file that `check` can read without the lock."""
        if not self.is_marked:
            self._marker.touch()
            self.is_marked = True
