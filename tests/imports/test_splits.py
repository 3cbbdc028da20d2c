"""However the work is divided, each row arrives once, and no reader gets most of it."""

import pytest

ODD_TEXT = ["0x", "B1", "c2", "D3", "f4", "a'b", "m\\n", "z'z", "é", "数", "🦀", "", "%"]


def copied(karez, database, *options):
    report = karez.json("import", database.url, "t", "--to", "ods.t", "--mode", "replace", "--parallel", 4, *options)
    assert sorted(karez.rows("ods.t"), key=repr) == sorted(database.run("SELECT * FROM t"), key=repr)
    return report


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("int", [10, None, 90]),
        ("int", [None, None]),
        ("int", []),
        ("float8", range(9)),
        ("varchar(8)", [*ODD_TEXT, None]),
    ],
)
def test_split_by_any_column(karez, any_server, kind, keys, indexed):
    any_server.run(f"CREATE TABLE t (id int, k {kind})", *(["CREATE INDEX by_k ON t (k)"] if indexed else []))
    if keys:
        any_server.insert("t", enumerate(keys))
    copied(karez, any_server, "--split-by", "k")


@pytest.mark.parametrize("collation", ["utf8mb4_general_ci", "utf8mb4_bin", "utf16_unicode_ci"])
def test_text_keys_are_ordered_by_the_server(karez, any_mysql, collation):
    any_mysql.run(f"CREATE TABLE t (k varchar(8) COLLATE {collation} PRIMARY KEY)")
    any_mysql.insert("t", [[key] for key in ODD_TEXT])
    assert copied(karez, any_mysql)["splits"] == "ranges of k"


def test_huge_unsigned_keys(karez, any_mysql):
    any_mysql.run("CREATE TABLE t (id bigint unsigned PRIMARY KEY)")
    any_mysql.insert("t", [[1], [2**63], [2**64 - 1]])
    copied(karez, any_mysql)


def test_an_enum_key_whose_order_is_not_that_of_its_text(karez, any_mysql):
    any_mysql.run("CREATE TABLE t (k enum('z', 'b', 'y', 'a'), n int, PRIMARY KEY (k, n))")
    any_mysql.insert("t", [(k, n) for k in "abyz" for n in range(5)])
    copied(karez, any_mysql)


SHAPES = {
    "sparse": ("a bigint, b int, PRIMARY KEY (a)", "CASE WHEN n = 1 THEN 1152921504606846976 ELSE n END, n"),
    "one tenant": ("a int, b int, PRIMARY KEY (a, b)", "CASE WHEN n < 50 THEN n ELSE 99 END, n"),
    "uuid": ("a char(32), b int, PRIMARY KEY (a)", "MD5(CONCAT(n, '')), n"),
    "text then number": ("a varchar(9), b int, PRIMARY KEY (a, b)", "CONCAT('k', n % 3), n"),
    "no key": ("a int, b int", "n % 2, n"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_splits_are_balanced_by_rows(karez, any_server, shape):
    columns, values = SHAPES[shape]
    any_server.run(f"CREATE TABLE t ({columns})", f"INSERT INTO t SELECT {values} FROM {any_server.series(40_000)}")
    any_server.run("ANALYZE t" if any_server.kind == "postgres" else "ANALYZE TABLE t")
    splits = karez.json("import", any_server.url, "t", "--to", "ods.t", "--parallel", 4, "--dry-run")["splits"]
    sizes = [any_server.run(f"SELECT COUNT(*) FROM t WHERE {split}")[0][0] for split in splits]
    assert sum(sizes) == 40_000
    assert max(sizes) <= 11_000, sizes
    copied(karez, any_server)


def test_a_query_is_divided_only_when_asked(karez, postgres):
    postgres.run("CREATE TABLE t AS SELECT nullif(n, 5) AS k FROM generate_series(1, 30000) n; ANALYZE t")
    command = (
        "import",
        postgres.url,
        "--query",
        "SELECT * FROM t",
        "--to",
        "ods.t",
        "--mode",
        "replace",
        "--parallel",
        3,
    )
    assert karez.json(*command)["connections"] == 1
    assert karez.json(*command, "--split-by", "k")["connections"] == 3
    assert karez.rows("ods.t") == postgres.run("SELECT * FROM t ORDER BY k")
