"""The SQLite schema, as numbered migrations. A released one is never changed: add another."""

import sqlite3

from proxy.problem import Problem

MIGRATIONS = [
    """
    CREATE TABLE openings (slot INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE journal (place INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE batch (shipper INTEGER NOT NULL, number INTEGER NOT NULL, last INTEGER NOT NULL);
    CREATE TABLE stored (
        digest BLOB PRIMARY KEY, owner TEXT NOT NULL, unpaid BLOB
    ) WITHOUT ROWID;
    """,
]


def migrate(connection: sqlite3.Connection) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise Problem(
            f"the ledger has schema version {version}, and this release knows up to "
            f"{len(MIGRATIONS)}: upgrade Meterhouse"
        )
    for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
        connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
