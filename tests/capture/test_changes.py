"""Every kind of change arrives, or the run stops and says how to go on."""

import signal
import time
from contextlib import closing

import pytest

from support.traffic import repeating, wait_for

EVERY = ("mysql", "mariadb", "mysql57", "postgres")
MYSQLS = EVERY[:3]
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v varchar(20))"
ROWS = "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')"


def command(source, *options, tables=("t",), url=None):
    return "import", url or source.url, *tables, "--to", "ods.{table}", "--log", *options


@pytest.fixture
def started(source, sync):
    source.run(TABLE, ROWS)
    assert sync()["snapshot_rows"] == 3


@pytest.mark.sources(*EVERY)
def test_inserts_updates_deletes_and_key_changes(karez, source, sync, started):
    source.run(
        "INSERT INTO t VALUES (4, 'd'), (5, 'gone')",
        "UPDATE t SET v = 'B' WHERE id = 2",
        "UPDATE t SET id = 9 WHERE id = 3",
        "DELETE FROM t WHERE id IN (1, 5)",
        "INSERT INTO t VALUES (1, 'back')",
        *("BEGIN", "DELETE FROM t", "ROLLBACK"),
        *(
            "BEGIN",
            "SAVEPOINT s",
            "DELETE FROM t",
            "ROLLBACK TO SAVEPOINT s",
            "UPDATE t SET v = 'D' WHERE id = 4",
            "COMMIT",
        ),
    )
    report = sync()
    assert [report[name] for name in ("snapshot_rows", "changes", "inserted", "updated", "deleted")] == [
        None,
        8,
        2,
        2,
        1,
    ]
    assert karez.rows("ods.t") == [(1, "back"), (2, "B"), (4, "D"), (9, "c")]
    files = set(karez.path("ods.t").glob("*.parquet"))
    assert sync()["changes"] == 0
    assert set(karez.path("ods.t").glob("*.parquet")) == files


def test_text_keys_partitions_and_chosen_columns(karez, source, sync):
    source.run(
        "CREATE TABLE t (k varchar(9), n int, region varchar(9), secret int, v int, PRIMARY KEY (k, n))",
        "INSERT INTO t VALUES ('a', 1, 'north', 0, 0), ('b', 1, 'south', 0, 0)",
    )
    options = ("--partition-by", "region", "--exclude-columns", "secret")
    sync(*options)
    source.run("UPDATE t SET k = 'A' WHERE k = 'a'", "UPDATE t SET region = 'west' WHERE k = 'b'")
    assert sync(*options)["snapshot_rows"] is None
    assert karez.rows("ods.t") == [("A", 1, 0, "north"), ("b", 1, 0, "west")]
    assert "secret was left out before" in sync(*options[:2])["notes"][0]


@pytest.mark.sources(*EVERY)
def test_tables_share_a_stream_from_their_own_positions(karez, source, sync, started):
    source.run("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (1)", "DELETE FROM t WHERE id = 1")
    with closing(source.connect()) as late:
        late.cursor().execute("BEGIN")
        late.cursor().execute("INSERT INTO u VALUES (2)")
        process = karez.start(*command(source, tables=("t", "u")))
        time.sleep(1)
        late.cursor().execute("COMMIT")
    assert process.wait(60) == 0
    source.run("DELETE FROM t WHERE id = 2", "INSERT INTO u VALUES (3)")
    alone = karez(*command(source))
    assert ("also serves u" in alone.stderr) == (source.kind == "postgres")
    source.run("DELETE FROM t WHERE id = 3")
    assert sync(tables=("t", "u"))["changes"] == 1
    assert karez.rows("ods.u") == [(1,), (2,), (3,)]


@pytest.mark.sources(*EVERY)
def test_added_columns_need_no_reload(karez, source, sync, started):
    place = "" if source.kind == "postgres" else "AFTER id"
    source.run(
        "INSERT INTO t VALUES (4, 'before')",
        f"ALTER TABLE t ADD COLUMN w decimal(5,2) {place}, ADD x text DEFAULT NULL",
        "INSERT INTO t (id, v, w, x) VALUES (5, 'between', 1.5, 'x')",
        f"/* a tool */ ALTER TABLE {'public' if source.kind == 'postgres' else source.name}.t ADD y int {place}",
        "CREATE INDEX i ON t (v)",
        "ALTER TABLE t ALTER v SET DEFAULT 'q'",
        "UPDATE t SET y = 7 WHERE id = 1",
    )
    report = sync()
    assert report["snapshot_rows"] is None
    assert sorted(report["notes"]) == ["added column w decimal(5,2)", "added column x string", "added column y int"]
    source.run("UPDATE t SET y = 8 WHERE id = 2", "VACUUM FULL t" if source.kind == "postgres" else "OPTIMIZE TABLE t")
    assert sync()["snapshot_rows"] is None


def test_changes_that_the_log_does_not_spell_out_reload_the_table(source, sync, started):
    is_postgres = source.kind == "postgres"
    like = "CREATE TABLE u (LIKE t INCLUDING ALL)" if is_postgres else "CREATE TABLE u LIKE t"
    for statements in [
        ("TRUNCATE t", "INSERT INTO t VALUES (7, 'after')"),
        ("ALTER TABLE t ADD w int DEFAULT 5", "ALTER TABLE t ALTER w DROP DEFAULT"),
        ("ALTER TABLE t ALTER w TYPE int USING w * 2" if is_postgres else "ALTER TABLE t MODIFY w bigint",),
        (like, "INSERT INTO u VALUES (8, 'swapped', 1)", "ALTER TABLE t RENAME TO old", "ALTER TABLE u RENAME TO t"),
        ("ALTER TABLE t ADD brief int", "UPDATE t SET brief = 1, v = 'x'", "ALTER TABLE t DROP brief"),
    ]:
        source.run(*statements)
        assert sync()["notes"][0].startswith("reloaded, because"), statements
        source.run("UPDATE t SET v = concat(v, '.')")
        assert sync()["snapshot_rows"] is None


def test_a_dropped_column_stops_its_table_alone(karez, source, sync):
    source.run(TABLE, ROWS, "CREATE TABLE u (id int PRIMARY KEY)")
    sync(tables=("t", "u"))
    source.run("ALTER TABLE t DROP v", "DELETE FROM t WHERE id = 1", "INSERT INTO u VALUES (1)")
    assert "--mode replace" in karez.fails(*command(source, tables=("t", "u")))
    assert (len(karez.rows("ods.t")), karez.rows("ods.u")) == (3, [(1,)])
    sync("--mode", "replace")
    assert sync(tables=("u", "t"))["snapshot_rows"] is None


def test_partitioned_sources(source, sync):
    if source.kind == "postgres":
        source.run(f"{TABLE} PARTITION BY RANGE (id)", "CREATE TABLE p0 PARTITION OF t FOR VALUES FROM (0) TO (3)")
        source.run("CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (3) TO (6)")
        add, drop = "CREATE TABLE p2 PARTITION OF t FOR VALUES FROM (6) TO (9)", "DROP TABLE p0"
    else:
        source.run(
            f"{TABLE} PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (3), PARTITION p1 VALUES LESS THAN (6))"
        )
        add, drop = "ALTER TABLE t ADD PARTITION (PARTITION p2 VALUES LESS THAN (9))", "ALTER TABLE t DROP PARTITION p0"
    source.run(ROWS)
    sync()
    source.run(add, "UPDATE t SET id = 8 WHERE id = 1")
    assert sync()["snapshot_rows"] is None
    source.run(drop)
    assert sync()["snapshot_rows"] == 2


@pytest.mark.sources(*EVERY)
def test_a_table_without_a_key_takes_each_insert_once(karez, source, sync):
    source.run("CREATE TABLE t (v int)")
    if source.kind == "postgres":
        assert "ALTER TABLE t REPLICA IDENTITY FULL;" in karez.fails(*command(source))
        source.run("DELETE FROM t", "ALTER TABLE t REPLICA IDENTITY FULL")
    with repeating(source, lambda cursor: cursor.execute("INSERT INTO t VALUES (1)"), threads=2):
        karez(*command(source, "--parallel", 2))
        karez(*command(source))
    sync()
    source.run("INSERT INTO t VALUES (2)", "UPDATE t SET v = 3 WHERE v = 2")
    assert "without a key" in karez.fails(*command(source))


@pytest.mark.sources(*MYSQLS)
def test_rotation_and_compression(source, sync, started):
    compress = {"mysql": "SET binlog_transaction_compression = {}", "mariadb": "SET GLOBAL log_bin_compress = {}"}
    compress = compress.get(source.kind, "SET GLOBAL binlog_checksum = IF({}, 'NONE', 'CRC32')")
    source.run(compress.format(1), "FLUSH BINARY LOGS")
    try:
        source.run(f"ALTER TABLE t ADD w text COMMENT '{'long ' * 100}'")
        source.run(f"INSERT INTO t SELECT n + 3, 'v', REPEAT('w', 500) FROM {source.series(3000)}", "FLUSH BINARY LOGS")
        source.run("UPDATE t SET v = 'x' WHERE id % 3 = 0", "DELETE FROM t WHERE id % 5 = 0")
        if source.kind != "mysql57":
            files = [name for name, *_ in source.run("SHOW BINARY LOGS")]
            kinds = {event[2] for event in source.run(f"SHOW BINLOG EVENTS IN '{files[-1]}'")}
            assert kinds & {"Transaction_payload", "Update_rows_compressed_v1"}
    finally:
        source.run(compress.format(0))
    report = sync()
    assert (report["snapshot_rows"], report["changes"]) == (None, 3000 + 1001 + 600)


@pytest.mark.sources("mysql", "mariadb")
def test_events_that_cannot_be_applied_stop_the_run(karez, source, sync, started):
    cases = {
        "binlog_format": ("SET binlog_format = STATEMENT", "UPDATE t SET v = 's3cret'"),
        "binlog_row_image": ("SET binlog_row_image = MINIMAL", "UPDATE t SET v = 'm'"),
        "XA": ("XA START 'x'", "UPDATE t SET v = 'x'", "XA END 'x'", "XA PREPARE 'x'", "XA ROLLBACK 'x'"),
    }
    for cause, statements in cases.items():
        before = karez.rows("ods.t")
        with closing(source.connect()) as other:
            for statement in statements:
                other.cursor().execute(statement)
        for _ in range(2):
            error = karez.fails(*command(source))
            assert cause in error and "--mode replace" in error and "s3cret" not in error
        assert karez.rows("ods.t") == before
        sync("--mode", "replace")
    source.run("XA START 'y'", "UPDATE t SET v = 'y'", "XA END 'y'", "XA COMMIT 'y' ONE PHASE")
    assert sync()["changes"] == 3


@pytest.mark.sources(*EVERY)
def test_a_log_that_is_gone_stops_the_run(karez, source, sync, started):
    source.run("DELETE FROM t WHERE id = 1")
    status = karez.json(*command(source, "--status"))
    assert status["tables"][0]["backlog_bytes"] > 0
    if source.kind == "postgres":
        assert status["slot"]["held_bytes"] > 0
        karez(*command(source, "--drop-slot"))
        assert source.run("SELECT 1 FROM pg_replication_slots WHERE database = current_database()") == []
    else:
        source.run("FLUSH BINARY LOGS")
        last = source.run("SHOW BINARY LOGS")[-1][0]
        wait_for(lambda: len(source.run(f"PURGE BINARY LOGS TO '{last}'", "SHOW BINARY LOGS")) == 1)
    assert karez.run(*command(source, "--status")).returncode == 1
    assert "--mode replace" in karez.fails(*command(source))
    assert len(karez.rows("ods.t")) == 3
    sync("--mode", "replace")


@pytest.mark.sources("mariadb")
def test_a_reset_binlog_is_not_taken_for_the_old_one(karez, source, sync):
    source.run(TABLE, "RESET MASTER")
    sync()
    time.sleep(1.1)
    source.run("RESET MASTER", ROWS, "UPDATE t SET v = 'x'")
    assert "--mode replace" in karez.fails(*command(source))


@pytest.mark.sources("postgres")
def test_the_slot_moves_to_the_committed_position(source, sync, started):
    source.run("DELETE FROM t WHERE id = 1")
    position = sync()["position"]
    slots = "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE database = current_database()"
    assert source.run(slots) == [(position,)]


def test_follow_keeps_going_until_it_is_stopped(karez, source, started):
    process = karez.start(*command(source, "--follow", "--interval", "200ms"))
    for statements, wanted in [
        (["DELETE FROM t WHERE id > 1"], [(1, "a")]),
        (["ALTER TABLE t ADD w int", "UPDATE t SET w = 5"], [(1, "a", 5)]),
        (["TRUNCATE t", "INSERT INTO t VALUES (2, 'b', 6)"], [(2, "b", 6)]),
    ]:
        source.run(*statements)
        wait_for(lambda wanted=wanted: karez.rows("ods.t") == wanted or process.poll() is not None)
    process.send_signal(signal.SIGTERM)
    _, log = process.communicate(timeout=10)
    assert process.returncode == 0 and "2 changes (0 new, 0 changed, 2 deleted)" in log, log
    assert log.count("reloaded") == 1


def test_missing_rights_come_with_the_statements_that_grant_them(karez, source):
    source.run(TABLE, ROWS)
    url = source.url_with_rights()
    for _ in range(2 if source.kind == "postgres" else 1):
        error = karez.fails(*command(source, url=url))
        source.run(*error.split("as an administrator, run\n")[1].strip().splitlines())
    karez(*command(source, url=url))
    source.run("DELETE FROM t WHERE id = 1")
    karez(*command(source, url=url))
    assert len(karez.rows("ods.t")) == 2


@pytest.mark.sources("mysql", "mariadb")
def test_settings_come_with_the_statements_that_mend_them(karez, source, sync):
    source.run(TABLE, "SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = MINIMAL")
    source.run(*karez.fails(*command(source)).split("as an administrator, run\n")[1].strip().splitlines())
    sync()


def test_servers_without_a_log_are_refused(karez, postgres, mysql57, sqlite):
    for database, fix in ((postgres, "SET wal_level = logical"), (mysql57, "log_bin"), (sqlite, "--cursor")):
        database.run(TABLE)
        assert fix in karez.fails(*command(database))


def test_what_the_log_cannot_do_is_refused(karez, source):
    source.run(TABLE, ROWS, "CREATE VIEW v AS SELECT * FROM t")
    assert "--where" in karez.fails(*command(source, "--where", "id > 1"))
    assert "unique index" in karez.fails(*command(source, "--key", "v"))
    assert "--cursor" in karez.fails(*command(source, tables=("v",)))
    karez("import", source.url, "t", "--to", "ods.t")
    assert "holds rows but no position" in karez.fails(*command(source))
    if source.kind == "postgres":
        assert source.run("SELECT 1 FROM pg_publication") == []
    else:
        source.run("CREATE TABLE c (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)")
        assert "--ignore-cascades" in karez.fails(*command(source, tables=("c",)))
        karez(*command(source, "--ignore-cascades", tables=("c",)))


@pytest.mark.sources("mariadb")
def test_a_table_may_be_named_like_a_keyword(source, sync):
    source.run("CREATE TABLE online (id int PRIMARY KEY)", "INSERT INTO online VALUES (1)")
    sync(tables=("online",))
    source.run("SET STATEMENT max_statement_time = 60 FOR TRUNCATE online")
    assert sync(tables=("online",))["snapshot_rows"] == 0
