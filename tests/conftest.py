"""Fixtures: `karez` runs the binary; `mysql`, `mariadb`, `mysql57`, `postgres` and `sqlite` are scratch databases.

`any_mysql`, `any_server` and `any_database` repeat a test on each of them.
"""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from support import servers
from support.database import Database, SqliteDatabase
from support.karez import Karez


def pytest_configure(config):
    # Parallel workers inherit the variable, and with it the servers.
    if "KAREZ_SERVERS" not in os.environ:
        os.environ["KAREZ_SERVERS"] = folder = tempfile.mkdtemp(prefix="karez-servers-")
        config.add_cleanup(lambda: servers.stop(Path(folder)))


@pytest.fixture
def karez(tmp_path):
    with closing(Karez(tmp_path)) as runner:
        yield runner


def database_fixture(kind):
    @pytest.fixture(name=kind)
    def fixture():
        with closing(Database(servers.start(kind, Path(os.environ["KAREZ_SERVERS"])))) as database:
            yield database

    return fixture


mysql, mariadb, postgres, mysql57 = map(database_fixture, servers.KINDS)


@pytest.fixture
def sqlite(tmp_path):
    with closing(SqliteDatabase(tmp_path / "source.db")) as database:
        yield database


@pytest.fixture(params=["mysql", "mariadb"])
def any_mysql(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["mysql", "mariadb", "postgres"])
def any_server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["mysql", "mariadb", "postgres", "sqlite"])
def any_database(request):
    return request.getfixturevalue(request.param)
