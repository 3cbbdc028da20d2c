"""Every value reaches the database as it is, or the export stops, names the row and changes nothing."""

from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from support import servers, values
from support.database import Database


def stored(database, table):
    """The rows as the server's own driver reads them."""
    if database.kind == "sqlite":
        rows = database.run(f"SELECT * FROM {table} ORDER BY id")
        return [(*row[:8], row[8] and datetime.fromisoformat(row[8]), row[9]) for row in rows]
    if database.kind == "postgres":
        return database.run(f"SELECT t::text FROM {table} t ORDER BY id")
    exact = ", ".join(f"c{n} * 1e0" for n, kind in enumerate(values.MYSQL) if kind == "float")
    return database.run(f"SELECT t.*, {exact} FROM {table} t ORDER BY id")


def declared(database, table):
    if database.kind == "sqlite":
        return database.run(f"SELECT name, lower(type), pk FROM pragma_table_info('{table}')")
    if database.kind == "postgres":
        return database.run(
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
            f" WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"
        )
    # MariaDB's JSON is a LONGTEXT with a check.
    return [(name, kind, key) for name, kind, _, key, *_ in database.run(f"SHOW COLUMNS FROM {table}")]


def fill(karez, database, seed):
    values.create_every_type(database, "t")
    values.insert_every_type(database, "t", values.random_rows(database, range(300), seed))
    karez("import", database.url, "t", "--to", "ods.t")


@pytest.mark.parametrize("kind", ["mysql", "mariadb", "mysql57", "postgres", "sqlite"])
def test_import_then_export_returns_every_type_unchanged(karez, kind, request):
    database = request.getfixturevalue(kind)
    fill(karez, database, seed=2)
    values.create_every_type(database, "inserted")
    values.create_every_type(database, "upserted")
    database.run("INSERT INTO upserted (id) SELECT id FROM t WHERE id < 150")
    karez("export", "ods.t", database.url, "--to", "inserted", env={"TZ": "America/Chicago"})
    karez("export", "ods.t", database.url, "--to", "upserted", "--mode", "upsert")
    karez("export", "ods.t", database.url, "--to", "created", "--create")
    for table in ("inserted", "upserted", "created"):
        assert stored(database, table) == stored(database, "t"), table
    assert declared(database, "created") == declared(database, "t")


def test_binary_copy_keeps_every_type_that_has_it(karez, postgres):
    fill(karez, postgres, seed=3)
    binary = ("boolean", "smallint", "integer", "bigint", "real", "double precision", "date", "text", "bytea", "json")
    columns = ", ".join(
        f"c{n}"
        for n, kind in enumerate(values.POSTGRES)
        if kind in binary or kind.startswith(("numeric(", "timestamp", "varchar", "char"))
    )
    report = karez.json("export", "ods.t", postgres.url, "--to", "copy", "--create", "--columns", f"id,{columns}")
    assert report["method"] == "binary_copy"
    postgres.run(f"CREATE TABLE wanted AS SELECT id, {columns} FROM t")
    assert stored(postgres, "copy") == stored(postgres, "wanted")


def test_a_server_that_forbids_load_data_gets_inserts(karez):
    settings = ("local-infile=0", "sql-mode=NO_BACKSLASH_ESCAPES,ANSI_QUOTES", "max-allowed-packet=1M")
    with servers.own("mariadb", *settings) as server, closing(Database(server)) as database:
        database.run("SET sql_mode = ''")
        fill(karez, database, seed=4)
        assert karez.json("export", "ods.t", database.url, "--to", "copy", "--create")["method"] == "inserts"
        assert stored(database, "copy") == stored(database, "t")
        database.run("DELETE FROM copy WHERE id <> 250")
        assert "(id = 250): Duplicate entry" in karez.fails("export", "ods.t", database.url, "--to", "copy")
        assert database.run("SELECT id FROM copy") == [(250,)]


@pytest.mark.parametrize("pair", ["mysql postgres", "postgres mariadb", "mariadb sqlite", "sqlite mysql"])
def test_a_table_created_in_another_engine_holds_the_same_values(karez, pair, request):
    source, target = map(request.getfixturevalue, pair.split())
    fill(karez, source, seed=5)
    # MySQL has no infinity, and SQLite neither instants nor floats of 32 bits.
    unfit = {"mariadb": ("double precision", "numeric(38,37)"), "sqlite": ("timestamp", "float")}.get(target.kind, ())
    unfit += ("timestamptz",) if target.kind == "mariadb" else ()
    kept = ["id", *(f"c{n}" for n, kind in enumerate(values.types_of(source)) if not kind.startswith(unfit))]
    karez("export", "ods.t", target.url, "--to", "copy", "--create", "--columns", ",".join(kept))
    karez("import", target.url, "copy", "--to", "ods.copy")
    select = f"SELECT {', '.join(kept)} FROM t ORDER BY id"
    for got, wanted in zip(karez.duckdb("ods.copy", select), karez.duckdb("ods.t", select), strict=True):
        for name, value, right in zip(kept, got, wanted, strict=True):
            assert (Decimal(value) if isinstance(right, Decimal) else value) == right, name


def test_names_characters_and_lookalikes_of_null(karez, any_database):
    q = '"' if any_database.kind == "postgres" else "`"
    blob = "bytea" if any_database.kind == "postgres" else "blob"
    columns = f"({q}key{q} integer PRIMARY KEY, {q}desc{q} text, {q}unit price{q} {blob}, {q}名称{q} text)"
    rows = [(1, "", b"\x00\xff\n\x80", "🦀𠮷"), (2, None, b"", "\\."), (3, "null", None, "\t"), (4, "\\N", b"\\N", "'")]
    any_database.run(f"CREATE TABLE {q}order{q} {columns}", f"CREATE TABLE {q}group{q} {columns}")
    any_database.insert(f"{q}order{q}", rows)
    url = any_database.url + ("?characterEncoding=utf8" if any_database.kind in ("mysql", "mariadb") else "")
    karez("import", url, "order", "--to", "ods.t")
    for mode in ("insert", "update", "upsert", "replace"):
        karez("export", "ods.t", url, "--to", "group", "--mode", mode)
        assert any_database.run(f"SELECT * FROM {q}group{q} ORDER BY 1") == rows


def export_value(karez, database, column, value, good="NULL"):
    database.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t (id integer PRIMARY KEY, v {column})")
    query = f"SELECT * FROM (VALUES (10, {good}), (20, {value}), (30, {good})) AS q (id, v)"
    lax = "?sessionVariables=sql_mode=''" if database.kind in ("mysql", "mariadb", "mysql57") else ""
    return karez.run("export", "--query", query, database.url + lax, "--to", "t")


EVERYWHERE = [
    ("integer", "'x'"),
    ("integer", "1.5"),
    ("decimal(5,2)", "1.005"),
    ("decimal(5,2)", "1000"),
    ("date", "CAST('2026-01-01 00:00:01' AS DATETIME)"),
    ("double precision", "9007199254740993"),
    ("integer NOT NULL", "NULL", "1"),
    ("integer CHECK (v > 0)", "-1"),
]
SERVERS = [("smallint", "40000"), ("varchar(3)", "'abcdef'"), ("varchar(3)", "'abc '"), ("date", "'2026-02-30'")]
SERVERS += [("time(0)", "'01:02:03.5'"), ("decimal(50,2)", "'0.001'"), ("json", "'{'")]
MYSQL = [
    ("tinyint", "300"),
    ("int unsigned", "-1"),
    ("decimal(5,2) unsigned", "-1"),
    ("float", "0.123456789"),
    ("float(7,2)", "1.234"),
    ("double", "CAST('NaN' AS DOUBLE)"),
    ("char(5)", "'a '"),
    ("tinytext", "repeat('数', 86)"),
    ("varchar(9) CHARACTER SET latin1", "'数'"),
    ("varchar(9) CHARACTER SET utf8mb3", "'🦀'"),
    ("binary(4)", "'ab'"),
    ("varbinary(2)", "'abc'"),
    ("enum('a','b')", "'A'"),
    ("enum('a','b')", "'1'"),
    ("set('a','b')", "'a,c'"),
    ("year", "26"),
    ("bit(3)", "8"),
    ("bit(64)", "-1"),
    ("datetime", "'2026-01-01 00:00:00.5'"),
    ("timestamp NULL", "'1960-01-01 00:00:00'"),
    ("timestamp NOT NULL", "NULL", "'2026-01-01 00:00:00'"),
    ("time", "'839:00:00'"),
    ("time", "'1234'"),
]
POSTGRES = [
    ("text", "concat('a', CAST(unhex('00') AS STRING))"),
    ("real", "0.123456789"),
    ("numeric(5,-2)", "150"),
    ("timestamp(0)", "'2026-01-01 00:00:00.5'"),
    ("timestamptz", "'1986-05-04 02:30:00'"),
    ("interval(1)", "'1.25 seconds'"),
    ("numeric(5,1)[]", "'{1.25}'"),
    ("money", "1.005"),
    ("name", "repeat('a', 64)"),
    ("uuid", "'nope'"),
    ("boolean", "2"),
    ("short", "'abc '"),
]
SQLITE = [
    ("real", "CAST('NaN' AS DOUBLE)"),
    ("decimal(30,10)", "CAST('12345678901234567890.1' AS DECIMAL(30,10))"),
    ("string", "'007'"),
    ("integer UNIQUE ON CONFLICT IGNORE CHECK (v > 0)", "0"),
]


def test_a_value_that_would_change_is_an_error_naming_the_row(karez, any_database):
    cases = {
        "mysql": [*SERVERS, *MYSQL, ("json", "'[0.12345678901234567890123]'")],
        "mariadb": SERVERS + MYSQL,
        "postgres": SERVERS + POSTGRES,
        "sqlite": SQLITE,
    }[any_database.kind]
    if any_database.kind == "postgres":
        any_database.run("CREATE DOMAIN short AS varchar(3)")
    missed = []
    for case in EVERYWHERE + cases:
        result = export_value(karez, any_database, *case)
        if "row 2 (id = 20)" not in result.stderr or not result.returncode or any_database.run("SELECT * FROM t"):
            missed.append((case, result.stderr, any_database.run("SELECT * FROM t")))
    assert not missed


def test_values_of_another_type_that_fit_are_converted(karez, any_server):
    wall = "timestamp" if any_server.kind == "postgres" else "datetime"
    for column, value, wanted in [
        ("smallint", "CAST(7 AS BIGINT)", 7),
        ("integer", "'-12'", -12),
        ("integer", "3.0", 3),
        ("smallint", "true", 1),
        ("decimal(9,4)", "CAST(0.1 AS DOUBLE)", Decimal("0.1")),
        ("double precision", "CAST(0.1 AS DECIMAL(9,4))", 0.1),
        ("varchar(30)", "CAST(1.50 AS DECIMAL(9,2))", "1.50"),
        ("date", "'20270101'", date(2027, 1, 1)),
        (wall, "CAST('2027-01-01' AS DATE)", datetime(2027, 1, 1)),
        ("text", "named_struct('a', array(1, NULL), 'b', map('k', 'x\"'))", '{"a":[1,null],"b":{"k":"x\\""}}'),
    ]:
        assert export_value(karez, any_server, column, value).stderr == ""
        assert any_server.run("SELECT v FROM t WHERE id = 20") == [(wanted,)], column


def test_lists_become_arrays_and_old_dates_keep_their_era(karez, postgres):
    assert export_value(karez, postgres, "text[]", r"""array('a,"b\\', NULL, 'NULL')""").stderr == ""
    assert postgres.run("SELECT v FROM t WHERE id = 20") == [(['a,"b\\', None, "NULL"],)]
    postgres.run(
        "CREATE TABLE old (id int, d date, t timestamptz, u uuid)",
        "INSERT INTO old VALUES (1, '0044-03-15 BC', '0001-02-29 01:02:03.4+00 BC'), (2, '12345-01-01', '12345-01-01')",
    )
    karez("import", postgres.url, "old", "--to", "ods.old")
    assert karez.json("export", "ods.old", postgres.url, "--to", "copy", "--create")["method"] == "text_copy"
    assert stored(postgres, "copy") == stored(postgres, "old")


def test_instants_survive_a_repeated_hour_and_defaults_keep_the_servers_clock(karez, any_mysql, postgres):
    moments = [datetime(2026, 11, 1, hour, 30, tzinfo=UTC) for hour in (6, 7)]
    postgres.run("CREATE TABLE t (id int, at timestamptz)")
    postgres.insert("t", enumerate(moments))
    karez("import", postgres.url, "t", "--to", "ods.t")
    any_mysql.run("CREATE TABLE t (id int PRIMARY KEY AUTO_INCREMENT, at timestamp NULL, seen datetime DEFAULT NOW())")
    karez("export", "ods.t", any_mysql.url, "--to", "t")
    assert any_mysql.run("SELECT id, UNIX_TIMESTAMP(at), TIMESTAMPDIFF(MINUTE, seen, NOW()) FROM t") == [
        (n, moment.timestamp(), 0) for n, moment in enumerate(moments)
    ]


def test_a_clock_reading_becomes_an_instant_in_the_servers_zone(karez, any_server):
    column = "timestamptz" if any_server.kind == "postgres" else "timestamp NULL"
    assert export_value(karez, any_server, column, "CAST('2026-06-01 03:00:00' AS DATETIME)").stderr == ""
    assert any_server.run("SELECT v = '2026-06-01 03:00:00' FROM t WHERE id = 20") == [(True,)]
