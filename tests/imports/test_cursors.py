"""An increment misses no row and doubles none."""

from contextlib import closing
from datetime import datetime, timedelta

import pytest


def table(database, key="PRIMARY KEY", moment=None):
    moment = moment or ("timestamp" if database.kind == "postgres" else "datetime")
    database.run(f"CREATE TABLE t (id bigint {key}, v varchar(20), u {moment} NULL)")


def syncer(karez, database, *options, url=None):
    """A function that imports, checks the copy against the source, and returns the report."""

    def sync(*more, where="1 = 1"):
        report = karez.json("import", url or database.url, "t", "--to", "ods.t", *options, *more)
        assert karez.duckdb("ods.t", "SELECT id, v FROM t ORDER BY ALL") == database.run(
            f"SELECT id, v FROM t WHERE {where} ORDER BY 1, 2"
        )
        return report

    return sync


def now(database):
    return "datetime('now')" if database.kind == "sqlite" else "LOCALTIMESTAMP"


@pytest.mark.parametrize("cursor", ["id", "u"])
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_late_commit_arrives_with_select_rights_alone(karez, any_server, cursor, key):
    table(any_server, key)
    sync = syncer(karez, any_server, "--cursor", cursor, url=any_server.url_with_rights())
    any_server.run("INSERT INTO t VALUES (2, 'old', LOCALTIMESTAMP - INTERVAL '5' HOUR)")
    sync()
    with closing(any_server.connect()) as slow:
        slow.cursor().execute("BEGIN")
        slow.cursor().execute("INSERT INTO t VALUES (1, 'first', LOCALTIMESTAMP), (3, 'late', LOCALTIMESTAMP)")
        any_server.run("INSERT INTO t VALUES (4, 'prompt', LOCALTIMESTAMP + INTERVAL '1' SECOND)")
        sync()
        sync()
        slow.cursor().execute("COMMIT")
    assert sync()["inserted"] == 2
    assert sync()["files"] == 0


@pytest.mark.parametrize("rights", ["all", "least"])
def test_a_writer_that_outlasts_the_lookback_holds_the_mark(karez, any_server, rights):
    table(any_server)
    least = any_server.url_with_rights(global_rights=None if any_server.kind == "postgres" else "PROCESS")
    sync = syncer(karez, any_server, "--cursor", "u", "--lookback", "0s", url=least if rights == "least" else None)
    with closing(any_server.connect()) as slow:
        slow.cursor().execute("BEGIN")
        slow.cursor().execute("INSERT INTO t VALUES (1, 'late', LOCALTIMESTAMP)")
        any_server.run("SELECT pg_sleep(2.1)" if any_server.kind == "postgres" else "SELECT SLEEP(2.1)")
        any_server.run("INSERT INTO t VALUES (2, 'prompt', LOCALTIMESTAMP)")
        assert "holds the mark back" in sync()["cursor"]["notes"][0]
        slow.cursor().execute("COMMIT")
    # Going on from the largest stamp seen, as other tools do, would lose the row.
    assert any_server.run("SELECT id FROM t WHERE u >= (SELECT u FROM t WHERE id = 2)") == [(2,)]
    sync()


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_shared_and_null_cursor_values(karez, any_database, key):
    table(any_database, key)
    sync = syncer(karez, any_database, "--cursor", "u")
    any_database.insert("t", [(0, "old", "2026-04-01 00:00:00"), (1, "a", "2026-05-01 08:00:00"), (2, "b", None)])
    assert sync()["cursor"]["from"] is None
    any_database.insert("t", [(3, "c", "2026-05-01 08:00:00"), (4, "d", None)])
    # Without a key, a row's twin is a row too.
    any_database.run(
        "UPDATE t SET v = 'new' WHERE id = 1" if key else "INSERT INTO t SELECT * FROM t WHERE id IN (1, 2)"
    )
    assert sync()["rows"] == 4
    assert sync()["files"] == 0


def test_rows_that_share_the_largest_id(karez, any_database):
    table(any_database, key="")
    sync = syncer(karez, any_database, "--cursor", "id")
    for rows in (
        [(1, "a", None), (None, "n", None)],
        [(1, "b", None)],
        [(1, "b", None), (2, "c", None), (None, "m", None)],
    ):
        any_database.insert("t", rows)
        karez("import", any_database.url, "t", "--to", "ods.t", "--cursor", "id")
        karez("verify", any_database.url, "t", "--to", "ods.t")
    any_database.run("DELETE FROM t WHERE id IS NULL")
    sync("--mode", "replace")
    any_database.run("UPDATE t SET v = 'changed' WHERE id = 2")
    assert karez.json("import", any_database.url, "t", "--to", "ods.t", "--cursor", "id")["rows"] == 0


def test_an_emptied_source_does_not_move_the_mark_back(karez, any_database):
    table(any_database)
    sync = syncer(karez, any_database, "--cursor", "id", "--mode", "append")
    any_database.insert("t", [(n, "a", None) for n in (1, 2, 3)])
    sync()
    any_database.run("DELETE FROM t")
    report = karez.json("import", any_database.url, "t", "--to", "ods.t", "--cursor", "id", "--mode", "append")
    assert report["cursor"]["mark"] == "3"
    any_database.insert("t", [(n, "a", None) for n in (1, 2, 3, 4)])
    assert sync()["rows"] == 1


@pytest.mark.parametrize("moment", ["datetime(6)", "timestamp(6)"])
def test_stamps_in_utc_on_a_server_in_another_zone(karez, any_mysql, moment):
    table(any_mysql, moment=moment)
    sync = syncer(karez, any_mysql, "--cursor", "u")
    any_mysql.run("INSERT INTO t VALUES (1, 'a', NOW(6)), (2, 'b', NOW() - INTERVAL 3 DAY), (3, 'c', '2037-01-01')")
    sync()
    any_mysql.run("UPDATE t SET v = 'changed', u = UTC_TIMESTAMP(6) WHERE id = 2")
    assert sync()["updated"] == 1


def test_the_mark_stays_below_an_hour_that_is_about_to_repeat(karez, postgres):
    table(postgres)
    # A zone five hours west, whose summer time ends in twenty minutes.
    change = postgres.run("SELECT now() AT TIME ZONE 'UTC'")[0][0] + timedelta(hours=-4, minutes=20)
    day = change.timetuple().tm_yday - 1
    zone = f"AAA5BBB,{(day + 180) % 365},{day}/{change:%H:%M}"
    postgres.run(f"ALTER DATABASE {postgres.name} SET timezone = '{zone}'", f"SET timezone = '{zone}'")
    sync = syncer(karez, postgres, "--cursor", "u")
    postgres.run("INSERT INTO t VALUES (1, 'summer', LOCALTIMESTAMP)")
    sync()
    postgres.run("INSERT INTO t VALUES (2, 'winter', (now() + INTERVAL '21 minutes')::timestamp)")
    assert postgres.run("SELECT id FROM t ORDER BY u") == [(2,), (1,)]
    sync()


@pytest.mark.parametrize("unit", [1, 1000])
def test_unix_times_in_an_integer_column(karez, sqlite, unit):
    table(sqlite, moment="bigint")
    sync = syncer(karez, sqlite, "--cursor", "u")
    sqlite.run(f"INSERT INTO t VALUES (1, 'a', (unixepoch() - 60) * {unit}), (2, 'b', unixepoch() * {unit})")
    sync()
    sqlite.run("UPDATE t SET v = 'late' WHERE id = 1")
    assert sync()["updated"] == 1
    [(first,)] = sqlite.run("SELECT min(u) FROM t")
    assert (
        karez.json(
            "import", sqlite.url, "t", "--to", "ods.a", "--cursor", "u", "--cursor-from", first, "--mode", "append"
        )["rows"]
        == 1
    )


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d"])
def test_times_in_a_text_column(karez, sqlite, spelling):
    table(sqlite, key="", moment="text")
    sync = syncer(karez, sqlite, "--cursor", "u")
    for n in range(4):
        sqlite.insert("t", [(n, "a", f"{datetime(2026, 1, 1) + timedelta(hours=13 * n):{spelling}}")])
        assert sync()["rows"] == 1


def test_gaps_are_found_without_the_filter(karez, mariadb):
    table(mariadb)
    mariadb.run(f"INSERT INTO t SELECT n, n % 2, NULL FROM {mariadb.series(100)} WHERE n <> 50")
    sync = syncer(karez, mariadb, "--cursor", "id", "--where", "v = '0'")
    assert sync(where="v = '0'")["cursor"]["gaps"] == 2
    mariadb.run("INSERT INTO t VALUES (50, '0', NULL)")
    assert sync(where="v = '0'")["cursor"]["gaps"] == 1


def test_ids_with_more_gaps_than_are_remembered(karez, mariadb):
    table(mariadb)
    mariadb.run(f"INSERT INTO t SELECT n * 3, 'a', NULL FROM {mariadb.series(100_100)}")
    url = mariadb.url_with_rights()
    assert "gaps" in karez.fails("import", url, "t", "--to", "ods.t", "--cursor", "id", "--mode", "append")
    sync = syncer(karez, mariadb, "--cursor", "id", url=url)
    sync()
    mariadb.run("INSERT INTO t VALUES (4, 'late', NULL), (300001, 'late', NULL)")
    assert sync()["inserted"] == 2


def test_what_cannot_be_made_safe_is_refused(karez, mysql):
    mysql.run(
        "CREATE TABLE t (v text, price float, u timestamp DEFAULT NOW() ON UPDATE NOW())",
        "INSERT INTO t (v) VALUES ('a')",
    )
    command = ("import", mysql.url, "t", "--to", "ods.t")
    assert "stored twice" in karez.fails(*command, "--cursor", "u")
    assert "rising whole numbers" in karez.fails(*command, "--cursor", "price")
    assert "rising whole numbers" in karez.fails(*command, "--cursor", "v")
    karez(*command)
    assert "would be doubled" in karez.fails(*command, "--cursor", "u", "--mode", "append")


def test_a_changed_import_is_noticed(karez, mysql, mariadb):
    for database in (mysql, mariadb):
        table(database)
        database.insert("t", [(1, "a", "2026-01-01"), (2, "b", "2026-01-02")])
    karez("import", mysql.url, "t", "--to", "ods.t", "--cursor", "id")
    for url, options, what in (
        (mariadb.url, ["--cursor", "id"], "source"),
        (mysql.url, ["--cursor", "id", "--where", "id > 1"], "filter"),
        (mysql.url, ["--cursor", "u"], "cursor"),
    ):
        message = karez.fails("import", url, "t", "--to", "ods.t", *options)
        assert f"the {what} was" in message and "--mode replace" in message
    mariadb.insert("t", [(3, "c", None)])
    assert syncer(karez, mariadb, "--cursor", "id")("--cursor-from", "2")["rows"] == 1
    assert syncer(karez, mariadb, "--cursor", "u")("--mode", "replace")["rows"] == 3


def test_restoring_a_table_restores_its_checkpoint(karez, sqlite):
    table(sqlite)
    sync = syncer(karez, sqlite, "--cursor", "id", "--mode", "append")
    versions = []
    for n in (1, 2):
        sqlite.insert("t", [(n, "a", None)])
        versions.append(sync()["version"])
    karez("table", "restore", "ods.t", "--version", versions[0])
    assert "source.db, id at 1\n" in karez("table", "show", "ods.t").stdout
    assert sync()["rows"] == 1


@pytest.mark.parametrize(
    "collation", ["utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_czech_ci", "gbk_chinese_ci", None]
)
def test_keys_that_the_collation_holds_equal(karez, any_mysql, collation):
    collate = f"COLLATE {collation}" if collation else ""
    any_mysql.run(f"CREATE TABLE t (id varchar(9) {collate}, n int, v text, u datetime, PRIMARY KEY (id, n))")
    any_mysql.insert("t", [(key, 1, "old", "2026-01-01") for key in ("abc", "ab", "数据", "数")])
    command = ("import", any_mysql.url, "t", "--to", "ods.t", "--cursor", "u")
    karez(*command)
    any_mysql.run("UPDATE t SET id = 'ABC' WHERE id = 'abc'", "INSERT IGNORE INTO t VALUES ('ab ', 1, 'padded', NOW())")
    any_mysql.run("UPDATE t SET id = 'AB ' WHERE id = 'ab '")
    assert karez.json(*command)["updated"] >= 1
    assert karez.rows("ods.t") == sorted(any_mysql.run("SELECT * FROM t"))


def test_sqlite_keys_without_case(karez, sqlite):
    sqlite.run(
        "CREATE TABLE t (id text COLLATE NOCASE PRIMARY KEY, v text, u datetime)",
        "INSERT INTO t VALUES ('a', 'x', NULL)",
    )
    sync = syncer(karez, sqlite, "--cursor", "u")
    sync()
    sqlite.run("UPDATE t SET id = 'A'")
    sync()


def test_a_row_moves_between_routed_partitions_but_not_static_ones(karez, sqlite):
    table(sqlite)
    sqlite.insert("t", [(1, "north", None), (2, "north", None)])
    command = ("import", sqlite.url, "t", "--to", "ods.t", "--cursor", "u", "--partition-by", "v")
    karez(*command, "--partition", "ds=1")
    karez(*command, "--partition", "ds=2")
    sqlite.run("UPDATE t SET v = 'south' WHERE id = 1")
    karez(*command, "--partition", "ds=2")
    assert karez.duckdb("ods.t", "SELECT ds, id, v FROM t ORDER BY ALL") == [
        ("1", 1, "north"),
        ("1", 2, "north"),
        ("2", 1, "south"),
        ("2", 2, "north"),
    ]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_schema_drift(karez, mysql, key):
    mysql.run(
        f"CREATE TABLE t (id int {key}, v varchar(9), u datetime, price decimal(5,2))",
        "INSERT INTO t VALUES (1, 'a', NOW(), 1.5)",
    )
    sync = syncer(karez, mysql, "--cursor", "u")
    sync()
    mysql.run(
        "ALTER TABLE t ADD a int AFTER id, MODIFY id bigint, MODIFY price decimal(9,3)",
        "INSERT INTO t VALUES (1 << 40, 7, 'b', NOW(), 1.234)",
    )
    assert len(sync()["schema_changes"]) == 3
    assert karez.duckdb("ods.t", "SELECT a, price::text FROM t ORDER BY id") == [(None, "1.500"), (7, "1.234")]
    mysql.run("ALTER TABLE t MODIFY price varchar(9)")
    assert "price" in karez.fails("import", mysql.url, "t", "--to", "ods.t", "--cursor", "u")
