from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from analytics import copying
from analytics.locations import Server
from analytics.migrating import for_database, migrate
from analytics.schema import MIGRATIONS
from analytics.spend import Spend
from analytics.store import WRITE_SETTINGS
from analytics.writes import expire, store_batch
from tests.harness.crowd import together
from tests.harness.records import batch, record


def _days_ago(*days):
    return batch(*(record(datetime.now(UTC) - timedelta(days=n)) for n in days))


def _copy(source, target):
    new = sum(new for _, new in copying.copy_records(source, target))
    return new, copying.copy_older_totals(source, target)


def _by_day(client):
    return [(row["day"], row["requests"]) for row in Spend.parse({"by": "day"}).run(client)["rows"]]


@pytest.fixture
def target(clickhouse, unique):
    with closing(Server(clickhouse.url(f"{unique}_target")).connect()) as client:
        for name, value in WRITE_SETTINGS.items():
            client.set_client_setting(name, value)
        migrate(client)
        yield client


def test_a_copy_can_be_cut_short_repeated_and_continued(client, target, monkeypatch):
    monkeypatch.setattr(copying, "PAGE", 2)
    store_batch(client, _days_ago(90, 90, 80, 40, 20, 10, 9))
    expire(client, 60)
    next(copying.copy_records(client, target))
    assert _copy(client, target) == (2, 2)
    store_batch(client, _days_ago(5))
    assert _copy(client, target) == (1, 0)
    store_batch(client, _days_ago(4))
    assert _copy(client, target) == (1, 0)
    expire(target, 15)
    assert _copy(client, target) == (0, 0)
    assert _by_day(target) == _by_day(client)


@pytest.mark.parametrize("days", [15, 30, 7])
def test_retention_between_copies_doubles_nothing(client, target, monkeypatch, days):
    monkeypatch.setattr(copying, "PAGE", 2)
    store_batch(client, _days_ago(40, 20, 10, 9, 1))
    _copy(client, target)
    for each in (client, target):
        expire(each, days)
    assert _copy(client, target) == (0, 0)
    assert _by_day(target) == _by_day(client)


def test_replicas_that_start_together_migrate_once(clickhouse, unique):
    def start(_):
        with closing(Server(clickhouse.url(unique)).connect()) as client:
            migrate(client, is_shared=True)

    together(6, start)
    assert clickhouse.query(f"SELECT count() FROM {unique}._migrations") == str(len(MIGRATIONS))


def test_in_a_replicated_database_every_table_is_replicated(client):
    for statement in (each for step in MIGRATIONS for each in step if "CREATE TABLE" in each):
        tree = str(client.command(f"EXPLAIN AST {for_database(statement, 'Replicated')}"))
        assert "Function Replicated" in tree
