from contextlib import closing

import pytest

from analytics.locations import Server
from analytics.migrating import migrate
from analytics.store import READ_SETTINGS, WRITE_SETTINGS


@pytest.fixture
def client(clickhouse, unique):
    with closing(Server(clickhouse.url(unique)).connect()) as client:
        for name, value in (READ_SETTINGS | WRITE_SETTINGS).items():
            client.set_client_setting(name, value)
        migrate(client)
        yield client
