"""What each mode does to the rows that are there, and that a failure leaves them alone."""

import signal
from contextlib import closing

import pytest

from support.traffic import kill, repeating, sessions, wait_for

OLD = [(1, "old", 7), (2, "old", 7), (9, "old", 7)]
TABLE = "CREATE TABLE t (id integer PRIMARY KEY, name varchar(20), kept integer DEFAULT 0)"


def rows_sql(*rows, names="id, name"):
    return f"SELECT * FROM (VALUES {', '.join(map(repr, rows))}) AS q ({names})"


def export(database, query, *options):
    return "export", "--query", query, database.url, "--to", "t", *options


def content(database):
    return database.run("SELECT * FROM t ORDER BY 1")


@pytest.fixture
def target(any_database):
    any_database.run(TABLE)
    any_database.insert("t", OLD)
    return any_database


@pytest.fixture
def many(karez, sqlite):
    """ods.many has 60,000 rows, which take several statements."""
    sqlite.run(
        "CREATE TABLE many (id integer PRIMARY KEY, name text, pad text)",
        f"INSERT INTO many SELECT n, 'new', hex(zeroblob(100)) FROM {sqlite.series(60_000)}",
    )
    karez("import", sqlite.url, "many", "--to", "ods.many")
    return "CREATE TABLE t (id integer PRIMARY KEY, name varchar(20), pad text)"


@pytest.mark.parametrize(
    ("options", "counts", "wanted"),
    [
        (["update"], (0, 1, 0, 1), [OLD[0], (2, "b", 7), OLD[2]]),
        (["upsert"], (1, 1, 0, 0), [OLD[0], (2, "b", 7), (3, "c", 0), OLD[2]]),
        (["replace"], (2, 0, 3, 0), [(2, "b", 0), (3, "c", 0)]),
        (["replace", "--where", "id < 5 -- early"], (2, 0, 2, 0), [(2, "b", 0), (3, "c", 0), OLD[2]]),
    ],
)
def test_modes_can_be_run_twice(karez, target, options, counts, wanted):
    command = export(target, rows_sql(("b", 2), ("c", 3), names="NAME, id"), "--mode", *options)
    report = karez.json(*command)
    assert tuple(report[name] for name in ("inserted", "updated", "deleted", "unmatched")) == counts
    assert content(target) == wanted
    karez(*command)
    assert content(target) == wanted


def test_refusals_name_the_cause_and_change_nothing(karez, target):
    two = rows_sql((3, "c"), (2, "b"))
    for query, options, cause in [
        (two, [], "row 2 (id = 2)"),
        (rows_sql((3, "a"), (4, "b"), (3, "c")), ["--mode", "upsert"], "row 3 (id = 3) has the same key as row 1"),
        (rows_sql((3, "a"), (3, "c")), ["--mode", "replace"], "row 2 (id = 3)"),
        (rows_sql((5, "x"), (9, "y")), ["--mode", "upsert", "--key", "name"], "row 2 (name = y)"),
        ("SELECT CAST(NULL AS INT) AS id, 'a' AS name", ["--mode", "upsert"], "NULL can't be a key"),
        (two, ["--mode", "replace", "--where", "id < 3"], "1 of the 2 rows don't meet the condition"),
        (two, ["--mode", "replace", "--where", " "], "--where is empty"),
        (two, ["--mode", "replace", "--where", "nope = 1"], "nope"),
        (two, ["--where", "id < 3"], "add --mode replace"),
        (two, ["--key", "id"], "--key has no effect"),
        ("SELECT 'a' AS name", ["--mode", "update"], "lack the key column id"),
        ("SELECT 5 AS id, 'a' AS nmae", [], 'did you mean "name"?'),
        ("SELECT 5 AS id, 6 AS ID", [], "id"),
    ]:
        assert cause in karez.fails(*export(target, query, *options))
        assert content(target) == OLD
    assert "no such table" in karez.fails("export", "--query", two, target.url, "--to", "missing")


def test_a_key_needs_no_index_and_follows_the_targets_collation(karez, any_database):
    kind = {"sqlite": "text COLLATE NOCASE", "postgres": "text"}.get(any_database.kind, "text")
    any_database.run(
        f"CREATE TABLE t (a {kind}, b integer, v integer)", "INSERT INTO t VALUES ('x', 1, 0), ('x', 2, 0)"
    )
    query = rows_sql(("X", 1, 5), ("y", 1, 6), names="a, b, v")
    assert "no primary key" in karez.fails(*export(any_database, query, "--mode", "upsert"))
    karez(*export(any_database, query, "--mode", "upsert", "--key", "a,B"))
    first = [("X", 1, 5), ("x", 1, 0)] if any_database.kind == "postgres" else [("x", 1, 5)]
    assert sorted(content(any_database)) == [*first, ("x", 2, 0), ("y", 1, 6)]


def test_a_late_bad_row_leaves_the_target_unchanged(karez, any_database, many):
    any_database.run(many, "INSERT INTO t VALUES (55000, 'old', NULL)")
    assert "row 55000 (id = 55000)" in karez.fails("export", "ods.many", any_database.url, "--to", "t")
    bad = "SELECT IF(id = 50000, 'x', CAST(id AS STRING)) AS id, name, pad FROM ods.many"
    assert '(id = "x"), column id' in karez.fails(*export(any_database, bad, "--mode", "replace"))
    assert content(any_database) == [(55000, "old", None)]


def test_a_nul_character_loads_into_mysql(karez, any_mysql):
    any_mysql.run(TABLE)
    karez(*export(any_mysql, "SELECT 1 AS id, CAST(unhex('610062') AS STRING) AS name"))
    assert content(any_mysql) == [(1, "a\0b", 0)]


def test_readers_never_see_a_replace_half_done_and_two_at_once_do_not_double(karez, any_server, many):
    any_server.run(many.replace(" PRIMARY KEY", ""), "INSERT INTO t VALUES (0, 'old', NULL)")
    seen = set()

    def count(cursor):
        cursor.execute("SELECT COUNT(*) FROM t")
        seen.add(cursor.fetchone()[0])

    with repeating(any_server, count):
        both = [karez.start("export", "ods.many", any_server.url, "--to", "t", "--mode", "replace") for _ in range(2)]
        assert [process.wait(120) for process in both] == [0, 0]
        wait_for(lambda: len(seen) > 1)
    assert seen == {1, 60_000}
    assert any_server.run("SELECT COUNT(*) FROM t") == [(60_000,)]


@pytest.mark.parametrize("end", ["kill", "interrupt", "disconnect"])
def test_an_export_that_is_ended_leaves_nothing(karez, any_server, many, end):
    any_server.run(many)
    with closing(any_server.connect()) as blocker:
        blocker.cursor().execute("BEGIN")
        blocker.cursor().execute("INSERT INTO t VALUES (59999, 'other', NULL)")
        process = karez.start("export", "ods.many", any_server.url, "--to", "t")
        statement = "COPY" if any_server.kind == "postgres" else "LOAD DATA"
        session = wait_for(lambda: sessions(any_server, statement))[0]
        if end == "disconnect":
            kill(any_server, session)
        else:
            process.send_signal(signal.SIGKILL if end == "kill" else signal.SIGINT)
        assert process.wait(30) == {"kill": -9, "interrupt": 130, "disconnect": 1}[end]
    wait_for(lambda: session not in sessions(any_server))
    assert content(any_server) == []


def test_a_failed_create_leaves_no_table(karez, any_database):
    command = export(any_database, rows_sql((1, "a"), (1, "b")), "--create")
    assert "row 2" in karez.fails(*command, "--key", "id")
    tables = {"sqlite": "SELECT name FROM sqlite_master", "postgres": "SELECT relname FROM pg_stat_user_tables"}
    assert any_database.run(tables.get(any_database.kind, "SHOW TABLES")) == []
    assert karez.json(*command)["created"]
    assert not karez.json(*command)["created"]
    assert len(content(any_database)) == 4


def test_partitions(karez, sqlite, any_server):
    sqlite.run("CREATE TABLE s (id integer PRIMARY KEY, name text)", "INSERT INTO s VALUES (1, 'a')")
    for day in ("20270101", "20270102"):
        karez("import", sqlite.url, "s", "--to", "ods.s", "--partition", f"ds={day}")
    karez("export", "ods.s", any_server.url, "--to", "days", "--create")
    day = ("ods.s/ds=${bizdate}", any_server.url, "--bizdate", "20270102")
    karez("export", *day, "--to", "days", "--mode", "replace", "--where", "ds = '${bizdate}'")
    assert any_server.run("SELECT * FROM days ORDER BY ds") == [(1, "a", "20270101"), (1, "a", "20270102")]
    any_server.run(TABLE)
    karez("export", *day, "--to", "t")
    assert 'no column "ds"' in karez.fails("export", "ods.s", any_server.url, "--to", "t")
    missing = ("export", "ods.s/ds=20270103", any_server.url, "--to", "t", "--mode", "replace")
    assert "has no partition ds=20270103" in karez.fails(*missing)
    assert content(any_server) == [(1, "a", 0)]


def test_foreign_keys(karez, target):
    target.run(
        "CREATE TABLE child (id integer, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO child VALUES (1)",
    )
    assert "would also change child" in karez.fails(*export(target, rows_sql((1, "a")), "--mode", "replace"))
    karez(*export(target, rows_sql((1, "a")), "--mode", "upsert"))
    orphan = karez.fails("export", "--query", "SELECT 2 AS id UNION ALL SELECT 77", target.url, "--to", "child")
    assert "77" in orphan
    assert target.run("SELECT * FROM child") == [(1,)]


def test_a_row_may_refer_to_a_later_one(karez, postgres, many):
    postgres.run("CREATE TABLE t (id integer PRIMARY KEY, parent integer REFERENCES t, pad text)")
    karez(*export(postgres, "SELECT id, 60001 - id AS parent, pad FROM ods.many"))
    assert postgres.run("SELECT COUNT(*) FROM t") == [(60_000,)]


def test_generated_columns_are_left_to_the_database(karez, any_database):
    any_database.run("CREATE TABLE t (id integer PRIMARY KEY, twice integer GENERATED ALWAYS AS (id * 2) STORED)")
    result = karez(*export(any_database, "SELECT 4 AS id, 8 AS twice", "--mode", "upsert"))
    assert "twice was not sent" in result.stdout
    assert content(any_database) == [(4, 8)]


def test_a_trigger_that_skips_rows_is_an_error(karez, postgres):
    postgres.run(
        TABLE,
        "CREATE FUNCTION odd() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN IF NEW.id = 2 THEN RETURN NULL; END IF; RETURN NEW; END'",
        "CREATE TRIGGER odd BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION odd()",
    )
    for mode in ("insert", "upsert"):
        assert "skip a row" in karez.fails(*export(postgres, rows_sql((1, "a"), (2, "b")), "--mode", mode))
    assert content(postgres) == []


def test_a_table_without_transactions_is_refused(karez, any_mysql):
    any_mysql.run(f"{TABLE} ENGINE = MyISAM")
    assert "ENGINE = InnoDB" in karez.fails(*export(any_mysql, rows_sql((1, "a"))))


def test_an_insert_needs_only_select_and_insert(karez, any_server):
    any_server.run(TABLE)
    karez("export", "--query", rows_sql((1, "a")), any_server.url_with_rights("SELECT, INSERT"), "--to", "t")
    assert content(any_server) == [(1, "a", 0)]


def test_swapped_arguments_do_not_show_the_password(karez, mariadb):
    assert "s3cret" not in karez.fails("export", mariadb.url, "ods.t", "--to", "t")
