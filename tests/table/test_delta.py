"""Managed tables as other programs see them, and after other programs wrote to them."""

import datetime
import json
import random

import polars
import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake


def read_by_all(karez, table):
    """The rows, on which DuckDB, Polars, deltalake and karez must agree."""
    rows = karez.rows(table)
    by_deltalake = pa.table(QueryBuilder().register("t", DeltaTable(karez.path(table))).execute("SELECT * FROM t"))
    for other in karez.polars(table), polars.from_arrow(by_deltalake):
        assert other.sort(other.columns, nulls_last=True).rows() == rows
    assert karez.json("table", "show", table)["rows"] == len(rows)
    return rows


@pytest.fixture
def items(karez, sqlite):
    """Imports a table of 1,000 rows, with the given options."""
    sqlite.run("CREATE TABLE items (id INTEGER PRIMARY KEY, note TEXT, region TEXT)")
    sqlite.insert("items", ((n, f"note {n}", f"r{n % 3}") for n in range(1000)))
    return lambda *options: karez.json("import", sqlite.url, "items", "--to", "ods.items", *options)


def source_rows(sqlite):
    return sqlite.run("SELECT * FROM items ORDER BY id")


def data_files(karez):
    return set(karez.path("ods.items").rglob("part-*.parquet"))


def test_a_plain_table_needs_only_the_first_protocol(karez, items):
    items()
    table = DeltaTable(karez.path("ods.items"))
    assert (table.protocol().min_reader_version, table.protocol().min_writer_version) == (1, 2)
    assert [commit["operation"] for commit in table.history()] == [
        karez.json("table", "history", "ods.items")[0]["operation"]
    ]


def test_odd_partition_values(karez, sqlite, items):
    values = [
        None,
        "a/b",
        "a=b",
        "50%",
        "%41",
        "x y",
        " ",
        "华东",
        "..",
        "a:b#c?d",
        "line\nbreak",
        "+",
        "null",
        "长" * 100,
    ]
    for n, value in enumerate(values):
        sqlite.connection.execute("UPDATE items SET region = ? WHERE id = ?", (value, n))
    items("--partition-by", "region")
    assert read_by_all(karez, "ods.items") == source_rows(sqlite)
    karez("table", "vacuum", "--keep", "0", "--force")
    assert karez.rows("ods.items") == source_rows(sqlite)


def test_an_empty_partition_value_is_refused(karez, sqlite, items):
    sqlite.run("UPDATE items SET region = '' WHERE id = 500")
    message = karez.fails("import", sqlite.url, "items", "--to", "ods.items", "--partition-by", "region")
    assert "NULLIF(region, '')" in message
    assert karez.json("table", "list") == []


@pytest.mark.parametrize(
    "kind, value",
    [
        ("int", -7),
        ("date", datetime.date(1999, 12, 31)),
        ("boolean", True),
        ("timestamp", datetime.datetime(2027, 1, 2, 3, 4, 5, 600)),
    ],
)
def test_typed_partitions(karez, postgres, kind, value):
    postgres.run(f"CREATE TABLE t (id int, p {kind})")
    postgres.insert("t", [(1, value), (2, None)])
    karez("import", postgres.url, "t", "--to", "ods.t", "--partition-by", "p")
    assert read_by_all(karez, "ods.t") == [(1, value), (2, None)]


def test_many_partitions_in_random_order_get_one_file_each(karez, sqlite):
    r = random.Random(5)
    rows = [(n, r.randrange(300)) for n in range(20_000)]
    sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, p INTEGER)")
    sqlite.insert("t", rows)
    karez("import", sqlite.url, "t", "--to", "ods.t", "--partition-by", "p", "--parallel", 4)
    assert karez.json("table", "show", "ods.t")["files"] == 300
    assert karez.rows("ods.t") == rows


@pytest.mark.parametrize("options", [(), ("--partition-by", "region")])
def test_a_merge_marks_rows_and_rewrites_no_file(karez, sqlite, items, options):
    items(*options)
    before = data_files(karez)
    for turn in range(2):
        sqlite.run(f"UPDATE items SET note = 'changed {turn}', region = 'r0' WHERE id % 50 = {turn}")
        sqlite.run(f"INSERT INTO items VALUES ({5000 + turn}, 'new', 'r9')")
        items("--mode", "merge", *options)
        last = karez.json("table", "history", "ods.items")[0]
        assert (last["inserted"], last["updated"], last["unchanged"]) == (1, 20, 980 + turn)
        assert read_by_all(karez, "ods.items") == source_rows(sqlite)
    assert karez.duckdb("ods.items", "SELECT note FROM t WHERE id = 51") == [("changed 1",)]
    live = {uri.rsplit("/", 1)[1] for uri in DeltaTable(karez.path("ods.items")).file_uris()}
    assert {file.name for file in before} <= live

    unchanged = data_files(karez)
    items("--mode", "merge", *options)
    assert data_files(karez) == unchanged


def test_a_table_can_opt_out_of_deletion_vectors(karez, sqlite, items):
    items()
    karez("sql", "-e", "ALTER TABLE ods.items SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'false')")
    sqlite.run("UPDATE items SET note = 'changed' WHERE id = 7")
    items("--mode", "merge")
    assert DeltaTable(karez.path("ods.items")).protocol().min_reader_version == 1
    assert read_by_all(karez, "ods.items") == source_rows(sqlite)


def test_a_key_that_is_not_one_stops_the_merge(karez, sqlite, items):
    merge = ("import", sqlite.url, "items", "--to", "ods.items", "--mode", "merge", "--key", "region")
    assert "two rows of the load have the key region=r" in karez.fails(*merge)
    sqlite.run("DELETE FROM items WHERE id > 1", "UPDATE items SET region = NULL WHERE id = 1")
    assert "key column region holds NULL" in karez.fails(*merge)
    assert karez.json("table", "list") == []


def test_readers_follow_a_summarised_and_vacuumed_log(karez, sqlite, items):
    items("--partition-by", "region")
    for n in range(55):
        sqlite.run(f"UPDATE items SET note = 'changed' WHERE id = {n}")
        items("--mode", "merge", "--where", f"id = {n}")
    log = karez.path("ods.items") / "_delta_log"
    assert json.loads((log / "_last_checkpoint").read_text())["version"] == 50
    for entry in sorted(log.glob("*.json"))[:50]:
        entry.unlink()
    karez("table", "vacuum", "--keep", "0", "--force")
    assert read_by_all(karez, "ods.items") == source_rows(sqlite)
    assert "its versions are 50 to" in karez.fails("table", "restore", "ods.items", "--version", 3)


def test_a_widened_column_has_one_type_in_all_files(karez, postgres):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, amount numeric(5,2))", "INSERT INTO t VALUES (1, 1.25), (2, 2.5)")
    karez("import", postgres.url, "t", "--to", "ods.t", "--partition", "ds=1")
    postgres.run("ALTER TABLE t ALTER id TYPE bigint, ALTER amount TYPE numeric(20,4), ADD note text")
    postgres.run("UPDATE t SET id = id << 40, amount = 0.0001, note = 'x'")
    karez("import", postgres.url, "t", "--to", "ods.t", "--partition", "ds=2")
    assert [(id, str(amount), note) for id, amount, note, _ in read_by_all(karez, "ods.t")] == [
        (1, "1.2500", None),
        (2, "2.5000", None),
        (1 << 40, "0.0001", "x"),
        (2 << 40, "0.0001", "x"),
    ]
    karez("table", "restore", "ods.t", "--previous")
    assert [str(row[1]) for row in read_by_all(karez, "ods.t")] == ["1.25", "2.50"]


def test_karez_goes_on_after_another_writer(karez, sqlite, items):
    items("--partition-by", "region")
    path = karez.path("ods.items")
    write_deltalake(path, pa.table({"id": [2000], "note": ["theirs"], "region": ["r 0"]}), mode="append")
    DeltaTable(path).delete("id < 10")
    DeltaTable(path).optimize.compact()
    DeltaTable(path).create_checkpoint()
    sqlite.run("INSERT INTO items VALUES (2000, 'ours', 'r1')")
    items("--mode", "merge")
    assert read_by_all(karez, "ods.items") == source_rows(sqlite)
    assert {"DELETE", "WRITE"} <= {commit["operation"] for commit in karez.json("table", "history", "ods.items")}


def test_a_feature_that_karez_would_break_is_refused(karez, sqlite, items):
    items()
    DeltaTable(karez.path("ods.items")).alter.add_constraint({"positive": "id >= 0"})
    assert "Delta feature" in karez.fails("import", sqlite.url, "items", "--to", "ods.items", "--mode", "append")
    assert karez.json("table", "show", "ods.items")["rows"] == 1000
