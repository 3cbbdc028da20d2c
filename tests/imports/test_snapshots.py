"""A copy of a live table is one moment of it, and the source hardly notices."""

import random
import signal
import time
from contextlib import closing

import pytest

from support.traffic import kill, repeating, sessions, wait_for

ACCOUNTS = 30_000


def open_accounts(database, count=ACCOUNTS, filler=1, key="PRIMARY KEY"):
    database.run(
        f"CREATE TABLE t (id int {key}, balance int, filler text)",
        f"INSERT INTO t SELECT n, 10, REPEAT('x', {filler}) FROM {database.series(count)}",
    )


@pytest.mark.parametrize(
    ("kind", "rights", "method"),
    [
        ("mariadb", "SELECT", "binlog_position"),
        ("mysql", "SELECT", "gtid"),
        ("mysql57", "SELECT, LOCK TABLES", "table_lock"),
        ("mysql57", "SELECT", "one_connection"),
        ("postgres", "SELECT", "exported"),
    ],
)
def test_money_in_motion_adds_up(karez, request, kind, rights, method):
    database = request.getfixturevalue(kind)
    open_accounts(database)
    url, r = database.url_with_rights(rights), random.Random(7)

    def move_money(cursor):
        cursor.execute("BEGIN")
        cursor.execute(f"UPDATE t SET balance = balance - 1 WHERE id = {r.randint(1, ACCOUNTS // 2)}")
        cursor.execute(f"UPDATE t SET balance = balance + 1 WHERE id = {r.randint(ACCOUNTS // 2 + 1, ACCOUNTS)}")
        cursor.execute("COMMIT")
        time.sleep(r.random() * 0.003)

    methods = []
    with repeating(database, move_money):
        # A busy server may leave no quiet moment, and then one connection reads it all.
        while methods.count(method) < 4:
            assert len(methods) < 60, methods
            methods.append(
                karez.json("import", url, "t", "--to", "ods.t", "--mode", "replace", "--parallel", 4)["snapshot"]
            )
            assert karez.polars("ods.t")["balance"].sum() == 10 * ACCOUNTS
    assert karez.polars("ods.t")["balance"].n_unique() > 1


def test_a_table_without_transactions_is_read_on_one_connection(karez, mariadb):
    mariadb.run(f"CREATE TABLE t (id int PRIMARY KEY) ENGINE=MyISAM SELECT n AS id FROM {mariadb.series(100)}")
    report = karez.json("import", mariadb.url, "t", "--to", "ods.t", "--parallel", 4)
    assert (report["rows"], report["snapshot"]) == (100, "one_connection")


def test_a_reload_that_commits_as_the_copy_begins_is_not_seen_as_empty(karez, postgres):
    open_accounts(postgres, 100)
    hold = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 't'::regclass"
    with closing(postgres.connect()) as other:
        for _ in range(5):
            other.execute(f"BEGIN; TRUNCATE t; INSERT INTO t SELECT n FROM {postgres.series(100)}")
            process = karez.start("import", postgres.url, "t", "--to", "ods.t", "--mode", "replace")
            # Each wait lets the import one statement further, until one of them is the snapshot's.
            while process.poll() is None:
                if postgres.run(hold):
                    other.execute(f"COMMIT; BEGIN; TRUNCATE t; INSERT INTO t SELECT n FROM {postgres.series(100)}")
            other.execute("COMMIT")
            assert (process.returncode, len(karez.polars("ods.t"))) == (0, 100), process.stderr.read()


def slow_import(karez, database):
    """Returns once both readers are at work. Without a key each has one query, too long for the sockets' buffers."""
    open_accounts(database, 50_000, filler=1000, key="")
    command = ("import", database.url, "t", "--to", "ods.t", "--mode", "replace", "--parallel", 2)
    process = karez.start("--json", *command, "--max-rows-per-second", 15_000)
    wait_for(lambda: len(sessions(database, "filler")) == 2)
    return process


def test_the_copy_gives_way_to_a_schema_change(karez, any_server):
    process = slow_import(karez, any_server)
    any_server.run("ALTER TABLE t ADD COLUMN added int")
    stdout, stderr = process.communicate()
    assert "is waiting for the copy" in stderr
    assert karez.polars("ods.t").shape == (50_000, 4)


def test_a_lost_connection_means_a_whole_retry(karez, any_server):
    process = slow_import(karez, any_server)
    kill(any_server, wait_for(lambda: sessions(any_server, "filler"))[0])
    stdout, stderr = process.communicate()
    assert (process.returncode, "starting again" in stderr) == (0, True), stderr
    assert sorted(karez.polars("ods.t")["id"]) == list(range(1, 50_001))


def test_ctrl_c_ends_the_query_on_the_server(karez, any_server):
    nap = "pg_sleep(100)::text" if any_server.kind == "postgres" else "SLEEP(100)"
    process = karez.start("import", any_server.url, "--query", f"SELECT {nap} AS nap", "--to", "ods.t")
    wait_for(lambda: sessions(any_server, "nap"))
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    wait_for(lambda: not sessions(any_server), seconds=4)
    assert "ods.t" not in karez("table", "list").stdout


def test_limits_on_the_server_do_not_cut_a_stalled_copy_short(karez, mysql57):
    open_accounts(mysql57, 50_000, filler=1000, key="")
    url = mysql57.url_with_rights()
    # Only users without SUPER get init_connect, which leaves other tests alone.
    limits = (
        "SET net_write_timeout = IF(DATABASE() = '{0}', 1, 60), sql_select_limit = IF(DATABASE() = '{0}', 9, 999999)"
    )
    mysql57.run(f'SET GLOBAL init_connect = "{limits.format(mysql57.name)}"')
    try:
        process = karez.start("import", url, "t", "--to", "ods.t", "--max-rows-per-second", 30_000)
        wait_for(lambda: sessions(mysql57, "`filler` FROM"))
    finally:
        mysql57.run("SET GLOBAL init_connect = ''")
    process.send_signal(signal.SIGSTOP)
    time.sleep(3)
    process.send_signal(signal.SIGCONT)
    assert "starting again" not in process.communicate()[1]
    assert len(karez.polars("ods.t")) == 50_000


def test_many_tables_share_one_budget_of_connections(karez, postgres):
    postgres.run(*(f"CREATE TABLE t{n} AS SELECT generate_series(1, 500) AS id" for n in range(12)))
    url = postgres.url_with_rights()
    process = karez.start(
        "import",
        url,
        "t*",
        "--to",
        "ods.{table}",
        "--parallel",
        8,
        "--max-connections",
        3,
        "--max-rows-per-second",
        5000,
    )
    most = 0
    while process.poll() is None:
        most = max(most, len(sessions(postgres)))
    assert (process.returncode, most) in ((0, 2), (0, 3))
