"""Servers of this folder's own, which log as change capture needs, and whose settings and life a test may change.

`source` repeats a test on MySQL with GTIDs, MariaDB and PostgreSQL. MySQL 5.7 runs without GTIDs.
"""

from contextlib import ExitStack, closing

import pytest

from support import servers
from support.database import Database

SETTINGS = {
    "mysql": ["binlog-cache-size=1M"],
    "mariadb": [],
    "mysql57": ["log-bin=binlog"],
    "postgres": ["wal_level=logical", "max_replication_slots=20"],
}


@pytest.fixture(scope="session")
def logging_server():
    started = {}
    with ExitStack() as stack:

        def server(kind):
            if kind not in started:
                started[kind] = stack.enter_context(servers.own(kind, *SETTINGS[kind]))
            return started[kind]

        yield server


@pytest.fixture
def source(request, logging_server, karez):
    with closing(Database(logging_server(request.param))) as database:
        yield database
        karez.close()


def pytest_generate_tests(metafunc):
    if "source" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("sources")
        metafunc.parametrize("source", marker.args if marker else ("mysql", "mariadb", "postgres"), indirect=True)


@pytest.fixture
def sync(karez, source):
    """Applies the log of the tables, requires that each then equals its source, and returns the first's report."""

    def run(*options, tables=("t",)):
        report = karez.json("import", source.url, *tables, "--to", "ods.{table}", "--log", *options)
        karez("verify", source.url, *tables, "--to", "ods.{table}")
        return report["tables"][0]

    return run
