"""What each mode and partition option touches."""

import json
import os
import pty
import subprocess
from datetime import date

import polars
import pytest

from support.traffic import wait_for

ROWS = [(1, "北京", "2027-01-01 08:00:00"), (2, "a/b=c %", "2027-01-01 23:59:59"), (3, None, "2027-01-02 00:00:00")]


def visits(database):
    moment = "timestamp" if database.kind == "postgres" else "datetime"
    database.run(f"CREATE TABLE visits (id int PRIMARY KEY, province varchar(20), seen {moment})")
    database.insert("visits", ROWS)
    return ("import", database.url, "visits", "--to", "ods.visits")


def ids(karez, more="1"):
    return karez.duckdb("ods.visits", f"SELECT id, {more} FROM t ORDER BY ALL")


def test_a_filled_table_needs_a_mode(karez, sqlite):
    command = visits(sqlite)
    karez(*command)
    assert "--mode" in karez.fails(*command)
    karez(*command, "--mode", "append", "--where", "id = 1")
    assert [row[0] for row in ids(karez)] == [1, 1, 2, 3]
    karez(*command, "--mode", "replace", "--where", "id > 1", "--columns", "PROVINCE, id")
    assert karez.rows("ods.visits") == [("a/b=c %", 2), (None, 3)]


def test_a_day_can_be_rerun(karez, sqlite):
    command = visits(sqlite)
    karez(*command, "--partition", "ds=20270101")
    karez(*command, "--partition", "ds=${bizdate}", "--bizdate", "2027-01-02")
    karez(*command, "--partition", "ds=20270102", "--where", "id = 3")
    assert ids(karez, "ds") == [(1, "20270101"), (2, "20270101"), (3, "20270101"), (3, "20270102")]


def test_rows_are_routed_by_value_and_by_expression(karez, any_database):
    command = visits(any_database)
    levels = ("--partition-by", "day=DATE(COALESCE(seen, seen)), province")
    karez(*command, *levels)
    days = [str(day) for _, day in ids(karez, "day")]
    assert days == ["2027-01-01", "2027-01-01", "2027-01-02"]
    assert karez.polars("ods.visits").sort("id")["province"].to_list() == [row[1] for row in ROWS]
    any_database.run("UPDATE visits SET id = 4 WHERE id = 1", "DELETE FROM visits WHERE id = 2")
    karez(*command, *levels, "--mode", "replace-partitions")
    assert [row[0] for row in ids(karez)] == [2, 3, 4]
    karez(*command, *levels, "--mode", "replace")
    assert [row[0] for row in ids(karez)] == [3, 4]


def test_static_and_routed_partitions_together(karez, postgres):
    command = (*visits(postgres), "--partition-by", "day=seen::date")
    karez(*command, "--partition", "site=a")
    karez(*command, "--partition", "site=b")
    karez(*command, "--partition", "site=a", "--where", "id = 3")
    assert ids(karez, "site") == [(1, "b"), (2, "b"), (3, "a"), (3, "b")]
    assert ids(karez, "day")[0] == (1, date(2027, 1, 1))


def test_comments_and_key_come_along(karez, any_server):
    if any_server.kind == "postgres":
        any_server.run(
            "CREATE TABLE t (a int, b int, PRIMARY KEY (b, a))",
            "COMMENT ON TABLE t IS '订单'; COMMENT ON COLUMN t.a IS '甲'",
        )
    else:
        any_server.run("CREATE TABLE t (a int COMMENT '甲', b int, PRIMARY KEY (b, a)) COMMENT '订单'")
    assert karez.json("import", any_server.url, "T", "--to", "ods.t", "--dry-run")["key"] == ["b", "a"]
    assert karez.json("import", any_server.url, "T", "--to", "ods.t")["rows"] == 0
    shown = karez("table", "show", "ods.t").stdout
    assert "订单" in shown and "甲" in shown
    assert karez.rows("ods.t") == []


def test_a_failed_table_does_not_stop_the_others(karez, postgres):
    postgres.run(*(f"CREATE TABLE shop_{name} AS SELECT '2027-01-01'::date AS d" for name in ("a", "b", "c", "tmp")))
    postgres.run(
        "UPDATE shop_b SET d = 'infinity'", "CREATE TABLE other (id int)", "CREATE VIEW shop_v AS TABLE shop_a"
    )
    result = karez.run(
        "--json", "import", postgres.url, "SHOP_*", "absent", "--exclude-tables", "*_tmp", "--to", "ods.{table}"
    )
    report = json.loads(result.stdout)
    assert result.returncode == 1
    assert [table["target"] for table in report["tables"]] == ["ods.shop_a", "ods.shop_c", "ods.shop_v"]
    assert [error["message"].split(":")[0] for error in report["errors"]] == ["shop_b", "absent"]


def test_shards_gather_in_one_table_only_when_asked(karez, mariadb):
    mariadb.run(*(f"CREATE TABLE shard{n} (id int PRIMARY KEY) SELECT {n} AS id" for n in range(24)))
    command = ("import", mariadb.url, "shard*", "--to", "ods.t")
    assert "{table}" in karez.fails(*command, "--mode", "replace")
    for mode in ("append", "merge"):
        karez(*command, "--mode", mode)
        assert karez.rows("ods.t") == [(n,) for n in range(24)]


@pytest.mark.parametrize("layout", ["parquet", "csv", "avro"])
def test_into_a_folder(karez, sqlite, layout):
    visits(sqlite)
    karez("import", sqlite.url, "visits", "--to-dir", "out/{table}", "--format", layout)
    [file] = (karez.folder / "out" / "visits").glob("part-*")
    assert getattr(polars, f"read_{layout}")(file)["province"].to_list() == [row[1] for row in ROWS]
    karez("verify", sqlite.url, "visits", "--to-dir", "out/visits")


BAD = [
    (["visit"], 'did you mean "visits"'),
    (["x*"], "matches"),
    (["visits", "--columns", "id,provence"], 'did you mean "province"'),
    (["visits", "--partition-by", "city"], "city"),
    (["visits", "--partition-by", "DATE(seen)"], "has no name"),
    (["visits", "--partition", "province=x"], "--partition-by province"),
    (["visits", "--partition", "ds="], "without a name or a value"),
    (["visits", "--partition", "ds=${typo}"], "typo"),
    (["visits", "--where", "nope = 1"], "nope"),
    (["visits", "--where", " "], "empty"),
    (["visits", "--where", "1 = 1); DELETE FROM visits; SELECT (1"], "error"),
    (["visits", "--key", "nope"], "--key"),
    (["visits", "--min-rows", "4"], "3"),
    (["--query", "DELETE FROM visits"], "error"),
    (["--query", "SELECT id, id FROM visits WHERE"], "error"),
]


def test_bad_input_names_its_cause_and_changes_nothing(karez, any_database):
    karez(*visits(any_database))
    before = karez.rows("ods.visits")
    for arguments, hint in BAD:
        assert hint in karez.fails("import", any_database.url, *arguments, "--to", "ods.visits", "--mode", "replace"), (
            arguments
        )
    assert karez.rows("ods.visits") == before
    assert any_database.run("SELECT COUNT(*) FROM visits") == [(3,)]


def big_table(postgres):
    postgres.run("CREATE TABLE t AS SELECT n AS id, repeat(md5(n::text), 2) AS filler FROM generate_series(1, 60000) n")
    return ("import", postgres.url, "t", "--to", "ods.t", "--mode", "replace")


def test_a_terminal_shows_rate_and_time_left(karez, postgres):
    screen, terminal = pty.openpty()
    karez.start(*big_table(postgres), "--max-rows-per-second", 60_000, stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = []
    wait_for(lambda: shown.append(os.read(screen, 4096)) or b"left" in b"".join(shown))
    assert b"rows/s" in b"".join(shown)


def test_a_killed_run_leaves_the_old_table(karez, postgres):
    command = big_table(postgres)
    karez(*command, "--where", "id <= 5")
    process = karez.start(*command, "--max-rows-per-second", 20_000)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    process.kill()
    assert len(karez.rows("ods.t")) == 5
    karez(*command)
    assert len(karez.polars("ods.t")) == 60_000


def test_racing_runs_leave_one_whole_copy(karez, postgres):
    command = big_table(postgres)
    racers = [karez.start(*command, "--where", f"id % 3 = {n}") for n in range(3)]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert karez.duckdb("ods.t", "SELECT count(*), count(DISTINCT id % 3) FROM t") == [(20_000, 1)]


def test_the_demo_runs_real_commands(karez):
    output = karez("demo", "tour").stdout
    assert "$ karez import sqlite:news.db articles" in output
    assert not karez.warehouse.exists()
    karez.warehouse = karez.folder / "tour" / "warehouse"
    assert karez.duckdb("ods.articles", "SELECT count(*), count(DISTINCT day) FROM t") == [(99_998, 7)]
    assert "not empty" in karez.fails("demo", "tour")
