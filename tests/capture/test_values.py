"""A row that came through the log equals the same row from a snapshot."""

import json
import random

import pytest

from support import values

EVERY = ("mysql", "mariadb", "mysql57", "postgres")


def through_the_log(sync, source, columns, *statements):
    source.run(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
    sync()
    source.run(*statements)
    report = sync()
    assert report["snapshot_rows"] is None and report["inserted"] > 0
    return report


@pytest.mark.sources(*EVERY)
def test_random_values_of_every_type(karez, source, sync):
    values.create_every_type(source, "t")
    sync()
    rows = values.random_rows(source, range(400), seed=10)
    values.insert_every_type(source, "t", rows)
    source.run("UPDATE t SET id = id + 1000 WHERE id >= 200", "DELETE FROM t WHERE id < 50")
    report = sync()
    assert (report["snapshot_rows"], report["changes"], report["inserted"]) == (None, 650, 350)
    wanted = [(id + 1000 * (id >= 200), *rest) for id, *rest in rows[50:]]
    values.assert_same_values(source, karez.duckdb("ods.t", "FROM t ORDER BY id"), wanted)


@pytest.mark.sources("mysql", "mysql57")
def test_json_is_spelled_as_the_server_spells_it(source, sync):
    r = random.Random(11)

    def document(depth):
        scalars = [None, True, False, r.randint(-(2 ** r.randint(1, 63)), 2 ** r.randint(1, 64) - 1)]
        scalars += [values.floating("d")(r), r.random() * 10 ** r.randint(-20, 20), float(10 ** r.randint(0, 20))]
        scalars += [-r.random() * 10 ** r.randint(-17, -12), values.text(30)(r), "\x00\b\x1f\x7f/\u2028", 0.0]
        members = [document(depth - 1) for _ in range(r.randint(0, 5) if depth else 0)]
        return r.choice([r.choice(scalars), members, {values.text(5)(r): member for member in members}])

    documents = [document(3) for _ in range(400)] + [{"a": "x" * 70_000, "b": [1, 70_000, -70_000, None] * 9000}]
    typed = (
        "JSON_ARRAY(1.50, -0.001, DATE '2027-01-02', TIME '-100:02:03.5', TIMESTAMP '2027-01-02 03:04:05.06',"
        " X'00ff', CAST(REPEAT('a', 200) AS BINARY))"
    )
    inserts = [
        source.connection.cursor().mogrify("INSERT INTO t VALUES (%s, %s)", (n, json.dumps(value)))
        for n, value in enumerate(documents)
    ]
    through_the_log(sync, source, "v json", *inserts, f"INSERT INTO t VALUES (-1, {typed})")


@pytest.mark.sources("mysql", "mariadb")
def test_character_sets_follow_the_servers_own_tables(source, sync):
    charsets = "gbk gb2312 big5 sjis cp932 ujis eucjpms euckr latin1 latin2 cp1251 koi8r utf16le utf32 swe7 ascii"
    charsets = charsets.split() + (["gb18030"] if source.kind == "mysql" else [])
    text = "a\\\\~[·—―～〜€é表数據ｶあ한Ж丂🦀"
    columns = ", ".join(
        f"c_{name} varchar(99) CHARACTER SET {name}, d_{name} char(99) CHARACTER SET {name}" for name in charsets
    )
    row = ", ".join([f"'{text}'"] * 2 * len(charsets))
    through_the_log(sync, source, columns, "SET sql_mode = ''", f"INSERT INTO t VALUES (1, {row})")


@pytest.mark.sources("mysql", "mariadb", "mysql57")
def test_odd_mysql_columns(source, sync):
    many, most = (", ".join(f"'m{n}'" for n in range(count)) for count in (300, 64))
    report = through_the_log(
        sync,
        source,
        f"d date, dt datetime, ts timestamp NULL, y year, e enum({many}), s set({most}),"
        " g point, v int AS (id + 1) VIRTUAL, w int AS (id + 2) STORED, c char(255), z int zerofill, t1 time(1),"
        " t4 time(4), f float(7,2)",
        "SET sql_mode = ''",
        "INSERT INTO t (id, d, dt, ts, y, e, s, g, c, z, t1, t4, f) VALUES"
        " (1, 0, 0, 0, 0, 'nope', 'm0,m63', POINT(1, 2), REPEAT('🦀', 255), 7, '-00:00:00.1', '-00:00:01.0001', 1.1),"
        " (2, NULL, NULL, NULL, 2155, 'm299', '', NULL, 'a ', 0, '-838:59:59', '00:00:00', NULL)",
    )
    assert report["nulled"] == {"d": 1, "dt": 1, "ts": 1}


@pytest.mark.sources("mariadb")
def test_mariadbs_own_types(source, sync):
    through_the_log(
        sync,
        source,
        "u uuid, a inet6, b inet4, long_unique text UNIQUE, hidden int INVISIBLE DEFAULT 5",
        "INSERT INTO t VALUES (1, '123e4567-e89b-12d3-a456-426655440000', '2001:db8:0:1:1:1:1:0', '10.0.0.0', 'x'),"
        " (2, '00000000-0000-4000-8000-0000000000ff', '::ffff:1.2.3.4', '0.0.0.0', 'y'), (3, NULL, '::1', NULL, NULL),"
        " (4, NULL, '::1.2.3.4', NULL, NULL), (5, NULL, '::', NULL, NULL), (6, NULL, '1:0:0:2:0:0:3:4', NULL, NULL)",
    )


@pytest.mark.sources("postgres")
def test_odd_postgres_columns(karez, source, sync):
    source.run("CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN host AS inet; CREATE DOMAIN price AS numeric(7,2)")
    through_the_log(
        sync,
        source,
        "d date, t timestamptz, w timestamp, m mood, h host, p price, a timestamptz[], f real, c cidr, y money",
        "INSERT INTO t VALUES (1, '0044-03-15 BC', '1800-01-01 00:00:00.5+00', '0001-02-29 01:02:03 BC', 'sad',"
        " '10.0.0.1', 1.5, '{2027-01-01}', 'NaN', '10.0.0.1', -0.05),"
        " (2, '99999-01-01', '0100-01-01 BC', '99999-12-31 23:59:59.999999', NULL, NULL, NULL, NULL, '-0', NULL, 0)",
    )
    source.run("INSERT INTO t (id, d) VALUES (3, 'infinity')")
    error = karez.fails("import", source.url, "t", "--to", "ods.t", "--log")
    assert "column d, the row with id = 3: infinity" in error
    assert sync("--unfit-values", "null")["nulled"] == {"d": 1}


@pytest.mark.sources("postgres")
@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_large_values_that_an_update_leaves_out(source, sync, identity):
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int, a text, b bytea)",
        "ALTER TABLE t ALTER a SET STORAGE EXTERNAL, ALTER b SET STORAGE EXTERNAL",
        f"ALTER TABLE t REPLICA IDENTITY {identity}",
        "INSERT INTO t SELECT n, 0, repeat(n::text, 5000), repeat(n::text, 4000)::bytea FROM generate_series(1, 60) n",
    )
    sync()
    r = random.Random(12)
    for _ in range(3):
        for step in range(200):
            id, other = r.randint(1, 90), r.randint(1, 90)
            source.run(
                r.choice(
                    [
                        f"UPDATE t SET n = n + 1 WHERE id % 7 = {id % 7}",
                        f"UPDATE t SET a = repeat('{step}数', 3000) WHERE id = {id}",
                        f"UPDATE t SET b = NULL WHERE id = {id}",
                        f"UPDATE t SET id = {other} WHERE id = {id} AND NOT EXISTS (SELECT FROM t WHERE id = {other})",
                        f"DELETE FROM t WHERE id = {id}",
                        f"INSERT INTO t VALUES ({id}, 0, repeat('n{step}', 3000), repeat('{step}b', 3000)::bytea)"
                        " ON CONFLICT DO NOTHING",
                    ]
                )
            )
        assert sync()["snapshot_rows"] is None
