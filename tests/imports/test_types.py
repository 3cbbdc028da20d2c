"""Every value arrives as it is, or the import stops and says why."""

import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from support import values


@pytest.mark.parametrize("kind", ["mysql", "mariadb", "mysql57", "postgres", "sqlite"])
def test_random_values_of_every_type(karez, kind, request):
    database = request.getfixturevalue(kind)
    rows = values.random_rows(database, range(400), seed=1)
    values.create_every_type(database, "t")
    values.insert_every_type(database, "t", rows)
    karez("import", database.url, "t", "--to", "ods.t", "--parallel", 3, env={"TZ": "America/Chicago"})
    karez("import", database.url, "--query", "SELECT * FROM t;", "--to", "ods.q", env={"TZ": "UTC"})
    values.assert_same_values(database, karez.duckdb("ods.t", "FROM t ORDER BY id"), rows)
    values.assert_same_values(database, karez.polars("ods.q").sort("id").rows(), rows)
    karez("verify", database.url, "t", "--to", "ods.t")


def test_types_stay_themselves(karez, any_mysql):
    any_mysql.run(
        "CREATE TABLE t (a tinyint(1), b tinyint unsigned, c int unsigned, d bigint unsigned, e bit(1), f bit(8),"
        " g decimal(22,4), h decimal(65,30), i datetime(6), j timestamp NULL, k time, l varbinary(9), m float)"
    )
    plan = karez.json("import", any_mysql.url, "t", "--to", "ods.t", "--dry-run")
    assert " ".join(column["type"] for column in plan["columns"]) == (
        "tinyint smallint bigint decimal(20,0) boolean bigint decimal(22,4)"
        " string datetime timestamp string binary float"
    )
    assert not karez.path("ods.t").exists()


def test_times_floats_and_shapes_that_peers_change(karez, any_mysql):
    any_mysql.run(
        "CREATE TABLE t (wall datetime(6), instant timestamp NULL, day date, f float, shape point)",
        "INSERT INTO t VALUES ('1986-05-04 02:30:00.000789', '2026-06-01 03:00:00', '1988-07-01', 0.1, POINT(1, 2)),"
        " ('2026-06-01 03:00:00', NULL, NULL, 16777216, NULL)",
    )
    karez("import", any_mysql.url, "t", "--to", "ods.t", env={"TZ": "Asia/Shanghai"})
    tenth = struct.unpack("f", struct.pack("f", 0.1))[0]
    shape = any_mysql.run("SELECT shape FROM t")[0][0]
    assert karez.rows("ods.t") == [
        (datetime(1986, 5, 4, 2, 30, 0, 789), datetime(2026, 5, 31, 19, tzinfo=UTC), date(1988, 7, 1), tenth, shape),
        (datetime(2026, 6, 1, 3), None, None, 16777216.0, None),
    ]
    # A condition means what it means in the database's own client.
    assert (
        karez.json("import", any_mysql.url, "t", "--to", "ods.w", "--where", "instant = '2026-06-01 03:00'")["rows"]
        == 1
    )


@pytest.mark.parametrize("what", [["t"], ["--query", "SELECT * FROM t"]])
def test_zero_dates_become_null_and_are_counted(karez, any_mysql, what):
    any_mysql.run(
        "SET sql_mode = ''",
        "CREATE TABLE t (id int PRIMARY KEY, d datetime NOT NULL, s timestamp NOT NULL DEFAULT 0, e date NOT NULL)",
        "INSERT INTO t VALUES (1, 0, 0, 0)",
    )
    assert karez.json("import", any_mysql.url, *what, "--to", "ods.t")["nulled"] == {"d": 1, "s": 1, "e": 1}
    assert karez.rows("ods.t") == [(1, None, None, None)]
    karez("import", any_mysql.url + "?zeroDateTimeBehavior=round", *what, "--to", "ods.r")
    assert karez.rows("ods.r")[0][1::2] == (datetime(1, 1, 1), date(1, 1, 1))
    assert "0000-00-00" in karez.fails(
        "import", any_mysql.url + "?zeroDateTimeBehavior=exception", *what, "--to", "ods.x"
    )


UNFIT = [
    ("mariadb", "date", "2021-00-09"),
    ("mysql", "datetime", "2021-02-30"),
    ("postgres", "timestamp", "infinity"),
    ("postgres", "date", "-infinity"),
    ("postgres", "numeric(9,2)", "NaN"),
    ("sqlite", "integer", "abc"),
    ("sqlite", "decimal(5,2)", "1.234"),
]


@pytest.mark.parametrize(("kind", "column_type", "value"), UNFIT)
def test_a_value_that_cannot_be_kept_stops_the_run(karez, request, kind, column_type, value):
    database = request.getfixturevalue(kind)
    if kind in ("mysql", "mariadb"):
        database.run("SET sql_mode = 'ALLOW_INVALID_DATES'")
    database.run(f"CREATE TABLE t (id int PRIMARY KEY, odd {column_type})", f"INSERT INTO t VALUES (7, '{value}')")
    message = karez.fails("import", database.url, "t", "--to", "ods.t")
    assert all(part in message for part in ("t: column odd", "id = 7", value, "--unfit-values")), message
    assert "ods.t" not in karez("table", "list").stdout
    assert karez.json("import", database.url, "t", "--to", "ods.t", "--unfit-values", "null")["nulled"] == {"odd": 1}
    assert karez.rows("ods.t") == [(7, None)]


@pytest.mark.parametrize(("charset", "code"), [("gbk", "AAA1"), ("cp1250", "81")])
def test_a_character_that_unicode_lacks_is_not_turned_into_a_question_mark(karez, any_mysql, charset, code):
    any_mysql.run(f"CREATE TABLE t (id int PRIMARY KEY, v text CHARACTER SET {charset})")
    any_mysql.run(f"INSERT INTO t VALUES (1, 'why?'), (2, NULL), (3, X'3F{code}')")
    assert any_mysql.run("SELECT v FROM t WHERE id = 3") == [("??",)]
    assert "id = 3" in karez.fails("import", any_mysql.url, "t", "--to", "ods.t")
    karez("import", any_mysql.url, "t", "--to", "ods.t", "--where", "id < 3")
    assert karez.rows("ods.t") == [(1, "why?"), (2, None)]


def test_rows_over_sixteen_megabytes(karez, any_server):
    kind = "text" if any_server.kind == "postgres" else "longtext"
    # Around the size at which MySQL starts another packet.
    sizes = [*range(2**24 - 13, 2**24 - 8), 40_000_000]
    any_server.run(f"CREATE TABLE t (id int PRIMARY KEY, body {kind})")
    any_server.run(*(f"INSERT INTO t VALUES ({size}, CONCAT(REPEAT('x', {size - 1}), 'y'))" for size in sizes))
    karez("import", any_server.url, "t", "--to", "ods.t")
    assert karez.duckdb("ods.t", "SELECT id, strpos(body, 'y'), length(body) FROM t ORDER BY 1") == [
        (n,) * 3 for n in sizes
    ]


def test_reserved_and_odd_names_are_kept(karez, any_database):
    quote = '"' if any_database.kind == "postgres" else "`"
    names = ["key", "desc", "unit price", "名称", "MiXed"]
    columns = ", ".join(f"{quote}{name}{quote} int" for name in names)
    any_database.run(
        f"CREATE TABLE {quote}order{quote} ({columns})", f"INSERT INTO {quote}order{quote} VALUES (1, 2, 3, 4, 5)"
    )
    karez("import", any_database.url, "order", "--to", "ods.order", "--split-by", "key", "--parallel", 2)
    assert karez.polars("ods.order").to_dicts() == [dict(zip(names, range(1, 6), strict=True))]


def test_invisible_columns_are_copied(karez, any_mysql):
    any_mysql.run("CREATE TABLE t (id int, hidden int INVISIBLE)", "INSERT INTO t (id, hidden) VALUES (1, 2)")
    karez("import", any_mysql.url, "t", "--to", "ods.t")
    assert karez.rows("ods.t") == [(1, 2)]


def test_computed_columns(karez, any_server):
    any_server.run("CREATE TABLE t (a int, b decimal(9,2))", "INSERT INTO t VALUES (1, 1.25), (2, 2.50)")
    query = "SELECT COUNT(*) AS n, MAX(b) AS top, SUM(b) AS total, 'x' AS tag, NULL AS nothing FROM t -- the end"
    karez("import", any_server.url, "--query", query, "--to", "ods.t")
    [(count, top, total, *rest)] = karez.rows("ods.t")
    assert (count, Decimal(top), Decimal(total), rest) == (2, Decimal("2.5"), Decimal("3.75"), ["x", None])


def test_postgres_domains_enums_and_partitions(karez, postgres):
    postgres.run(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN price AS numeric(7,2)",
        "CREATE TYPE pair AS (a int, b text)",
        "CREATE TABLE t (id int PRIMARY KEY, m mood, p price, c pair) PARTITION BY RANGE (id)",
        "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (900); CREATE TABLE t2 PARTITION OF t DEFAULT",
        "INSERT INTO t SELECT n, 'glad', 1.5, (1, 'x y')::pair FROM generate_series(1, 5000) n",
    )
    [report] = karez.json("import", postgres.url, "*", "--to", "ods.{table}", "--parallel", 2)["tables"]
    assert report["connections"] == 2
    assert karez.rows("ods.t") == [(n, "glad", Decimal("1.50"), '(1,"x y")') for n in range(1, 5001)]


def test_rows_hidden_by_a_policy_are_not_left_out_silently(karez, postgres):
    postgres.run(
        "CREATE TABLE t AS SELECT generate_series(1, 4) AS id",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY half ON t USING (id > 2)",
    )
    url = postgres.url_with_rights()
    assert "BYPASSRLS" in karez.fails("import", url, "t", "--to", "ods.t")
    assert karez.json("import", url + "?sessionVariables=row_security=on", "t", "--to", "ods.t")["rows"] == 2


def test_sqlite_columns_without_a_firm_type(karez, sqlite):
    sqlite.run(
        "CREATE TABLE t (mixed, number NUMERIC, day DATE, stamp DATETIME)",
        "INSERT INTO t VALUES (1, 1, '2026-02-30', '2026-01-01T00:00:00+08:00'), ('a', 2.5, '2026-01-01', NULL)",
    )
    karez("import", sqlite.url, "t", "--to", "ods.t")
    assert karez.rows("ods.t") == [
        ("1", 1.0, "2026-02-30", "2026-01-01T00:00:00+08:00"),
        ("a", 2.5, "2026-01-01", None),
    ]
